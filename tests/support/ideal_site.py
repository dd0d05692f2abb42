"""A small site whose links follow the log-distance path-loss model exactly, so that the expected position is known."""

import math
import threading
from itertools import batched, count

import numpy as np

from motefix.readings import Readings
from motefix_protocol.fields import LinkEntry, ReportHeader
from motefix_protocol.framing import encode_mote_frame
from motefix_protocol.messages import MAX_LINKS_PER_REPORT, LinkReport, build_packet

ANCHORS = {1: (0, 0), 2: (6, 0), 3: (12, 0), 4: (0, 8), 5: (5, 8), 6: (12, 8), 7: (1, 4), 8: (9, 4)}
ROOMS = """
[[zones]]
name = "west"
polygon = [[-2, -2], [6, -2], [6, 10], [-2, 10]]
[[zones]]
name = "east"
polygon = [[6, -2], [14, -2], [14, 10], [6, 10]]
"""
CHANNEL = 26
REPORT_INTERVAL_S = 0.2


def write_site(directory, extra_toml="", anchors=ANCHORS, site_toml="", web_toml='listen = "127.0.0.1:0"'):
    """Write anchors.csv and site.toml, and return the latter's path. `site_toml` goes under [site]."""
    rows = "".join(f"{anchor},{x},{y}\n" for anchor, (x, y) in anchors.items())
    (directory / "anchors.csv").write_text(f"id,x,y\n{rows}")
    path = directory / "site.toml"
    path.write_text(f'[site]\nname = "lab"\nanchors = "anchors.csv"\n{site_toml}\n[web]\n{web_toml}\n{extra_toml}')
    return path


def compute_rssi(sender_xy, receiver_xy):
    """Return the RSSI in dBm, from a model so unlike the CC2420 prior that only a calibrated site locates well."""
    distance = np.hypot(sender_xy[0] - receiver_xy[0], sender_xy[1] - receiver_xy[1])
    return -35 - 22 * np.log10(max(distance, 0.3))


def generate_links(tags, anchors=ANCHORS, receivers=None):
    """Return (tx, rx, rssi_dbm) for one beacon from each anchor and tag."""
    senders = anchors | tags
    return [
        (tx, rx, compute_rssi(position, anchors[rx]))
        for rx in receivers or anchors
        for tx, position in senders.items()
        if tx != rx
    ]


def build_readings(t, links):
    """Return the links as `Readings` at time `t`."""
    tx, rx, rssi_dbm = zip(*links, strict=True)
    ids = [str(node) for node in dict.fromkeys(tx + rx)]
    index_by_id = {node: index for index, node in enumerate(ids)}
    tx, rx = (np.array([index_by_id[str(node)] for node in column]) for column in (tx, rx))
    size = len(links)
    return Readings(ids, np.full(size, t, float), tx, rx, np.array(rssi_dbm), np.full(size, CHANNEL), np.ones(size))


def write_csv(path, links_by_time):
    lines = (f"{t},{tx},{rx},{rssi_dbm:.2f}\n" for t, links in links_by_time.items() for tx, rx, rssi_dbm in links)
    path.write_text("t,tx,rx,rssi_dbm\n" + "".join(lines))
    return path


def compute_position_error(fix, truth):
    """Return the distance in metres from a `fix` message to `truth`, or infinity if there is no fix."""
    return math.hypot(fix["x"] - truth[0], fix["y"] - truth[1]) if fix else math.inf


class MoteNetwork:
    """A thread that writes the firmware's link reports to each pseudo-terminal, for the anchors behind it."""

    def __init__(self, anchors_by_terminal, tags):
        self.tags = tags
        self.anchors_hear_each_other = True
        self._anchors_by_terminal = anchors_by_terminal
        self._sequences = {anchor: count() for anchor in ANCHORS}
        self._rng = np.random.default_rng(0)
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._write_reports, daemon=True)
        self._thread.start()

    def close(self):
        self._stop_event.set()
        self._thread.join()

    def _write_reports(self):
        while not self._stop_event.wait(REPORT_INTERVAL_S):
            frames = {anchor: self._encode_reports(anchor) for anchor in ANCHORS}
            for terminal, anchors in self._anchors_by_terminal.items():
                terminal.write(b"".join(frames[anchor] for anchor in anchors))

    def _encode_reports(self, anchor):
        entries = [
            LinkEntry(tx, rssi_dbm + self._rng.normal(0, 0.3), CHANNEL)
            for tx, _, rssi_dbm in generate_links(dict(self.tags), receivers=[anchor])
            if self.anchors_hear_each_other or tx not in ANCHORS
        ]
        reports = [
            LinkReport(ReportHeader(anchor, 1, next(self._sequences[anchor])), batch)
            for batch in batched(entries, MAX_LINKS_PER_REPORT, strict=False)
        ]
        return b"".join(encode_mote_frame(build_packet(report, anchor).encode()) for report in reports)
