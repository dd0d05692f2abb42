"""Schema of the site file's `[emitters]` table."""

from pydantic import Field

from motefix import limits
from motefix.site.fields import Section
from motefix_protocol.cc2420 import CHANNELS


class EmitterSearch(Section):
    """Detection and localization of unidentified transmitters from channel energy."""

    most: int = Field(8, ge=1, le=20, description="Maximum number of emitters on one channel.")
    window: float = Field(
        10.0, ge=0, le=3600, description="Seconds for which an energy sample is used, unless newer ones show a change."
    )
    noise_floor: float | None = Field(
        None,
        ge=limits.MIN_RSSI_DBM,
        le=limits.MAX_RSSI_DBM,
        description="Noise floor of a typical receiver, in dBm. By default it is estimated from the samples.",
    )
    adaptive: bool = Field(False, description="Request energy samples from anchors until the estimate converges.")
    channel: int | None = Field(
        None,
        ge=CHANNELS[0],
        le=CHANNELS[-1],
        description="The channel to request samples of. By default the channel of the first response.",
    )
    every: float = Field(5.0, gt=0, le=86_400, description="Seconds between requests to the selected anchors.")
    timeout: float = Field(
        3.0, gt=0, le=600, description="Seconds to wait for a response before other anchors are selected."
    )
