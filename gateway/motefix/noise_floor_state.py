"""The noise floors that outlast a run, so that an emitter that came on in between is not mistaken for noise.

Recordings and the state database hold this type by field name, so a field may be added but never renamed.
"""

from msgspec import Struct


class SavedFloors(Struct, frozen=True):
    """The noise floors of one channel."""

    channel: int
    floors: dict[str, tuple[float, float, float]]
    """By anchor id: the floor in dBm, the standard deviation of one sample in dB, and the Unix time of the latest."""
