"""The site file's `[history]`."""

from pydantic import Field

from motefix.site.fields import Section


class HistorySettings(Section):
    """The stored fixes and events that `motefix history` and the page's playback read."""

    enabled: bool = Field(True, description="False stores nothing new. What is stored expires as usual.")
    days: float = Field(30.0, gt=0, le=36_500, description="History older than this is deleted.")
    max_mb: float = Field(
        1000.0, gt=0, le=1e9, description="The oldest history is deleted to keep the database under this size."
    )
