"""Column specifications, and those that several kinds of table share."""

from dataclasses import dataclass

METRES = ("m", "metres", "meters", "metre", "meter")
SECONDS = ("s", "seconds", "sec", "secs", "second", "unix", "epoch", "iso")
DEGREES = ("deg", "degrees", "°", "wgs84", "wgs 84")
DBM = ("dBm", "dB")


@dataclass(frozen=True)
class Column:
    """The specification of a column that a table may have."""

    name: str
    synonyms: str = ""
    """Other headings, separated by spaces, in order of preference, in lower case and without punctuation."""
    units: tuple[str, ...] = ()
    """The spellings of the only permitted unit of a numeric column."""
    required: bool = False


ID = Column(
    "id", "nodeid moteid anchorid tagid node mote anchor tag address name pointid point location label", required=True
)
X = Column("x", "posx xpos xposition xcoordinate xcoord coordx", METRES, required=True)
Y = Column("y", "posy ypos yposition ycoordinate ycoord coordy", METRES, required=True)
Z = Column("z", "posz zpos zposition zcoordinate zcoord coordz height", METRES)
LATITUDE = Column("latitude", "lat", DEGREES, required=True)
LONGITUDE = Column("longitude", "lon lng long", DEGREES, required=True)
FLOOR = Column("floor", "storey level")
RADIUS95 = Column("radius95", "", METRES)
ROLE = Column("role", "noderole")
ALIASES = Column("aliases", "alias")
UID = Column("uid")
TIME = Column("t", "time timestamp datetime unixtime seconds date", SECONDS)

TX = Column("tx", "txid sender transmitter src source from", required=True)
RX = Column("rx", "rxid receiver dst destination to", required=True)
RSSI = Column("rssi", "rssidbm rss dbm meanrssi rssimean avgrssi rssiavg averagerssi", DBM, required=True)
CHANNEL = Column("channel", "chan ch")
COUNT = Column("count")
THRESHOLD = Column("threshold", "thresholddbm", DBM)
