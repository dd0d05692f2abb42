"""Limits on input size and range, each set well above real use. docs/limits.md states the behaviour at each."""

MAX_ANCHORS = 1_000
MAX_SURVEY_POINTS = 5_000
MAX_TAGS = 5_000
MAX_TRUTH_ROWS = 2_000_000
MAX_GRID_CELLS = 250_000
MAX_FLOORS = 50
MAX_COORDINATE_M = 1e7
MAX_LINE_BYTES = 65_536
MAX_ALIASES = 16
MAX_ID_LENGTH = 128
MIN_RSSI_DBM = -130.0
MAX_RSSI_DBM = 20.0
