"""The parameters of a simulation."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Scenario:
    """Determines the building, radios, walks and readings. The fields are the options of `motefix simulate`."""

    width: float = 30.0
    """Extent along x, in metres."""
    depth: float = 18.0
    """Extent along y, in metres."""
    floors: int = 1
    room: float = 6.0
    """Approximate side of a room, in metres."""
    anchors: int = 20
    """Number of anchors on all floors together."""
    tags: int = 6
    walking: float = 0.5
    """Fraction of the tags that move."""
    cooperative: bool = False
    """Whether tags also receive, from anchors and from each other."""
    emitters: int = 0
    energy: bool = False
    """Whether anchors sample channel energy every second without a request."""
    beacons: int = 4
    """Beacons per second of each tag."""
    channels: tuple[int, ...] = (26,)
    """The hopping sequence. All radios change channel together, once a second."""
    gain_spread: float = 2.0
    """Standard deviation of the radios' gains, in dB."""
    seed: int = 0

    @property
    def room_grid(self) -> tuple[int, int]:
        """The number of columns and of rows of rooms on each floor."""
        return max(round(self.width / self.room), 1), max(round(self.depth / self.room), 1)
