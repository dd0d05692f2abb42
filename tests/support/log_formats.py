"""Writers of rows (t, sender, receiver, integer dBm) in the format of each tool and firmware."""

import struct
from collections.abc import Callable
from typing import NamedTuple

from motefix_protocol.framing import DATA_1X, encode_frame, encode_mote_frame
from motefix_protocol.packets import Packet
from motefix_protocol.tinyos_apps import AM_PRINTF, build_rssi_demo_packet

EPOCH = 1_700_000_000
PATTERN = r"from (?P<sender>\d+), rssi (?P<rssi>-?\d+)"
DECLARED_SINK_TOML = f"""
[[sinks]]
url = "/dev/absent"
[[sinks.text]]
pattern = '{PATTERN}'
unit = "dbm"
[[sinks.binary]]
am_type = 0x71
ctp = true
fields = ["used:u8"]
repeat = ["neighbour:u16", "rssi:i8", "lqi:skip1"]
entries = "used"
sender = "neighbour"
receiver = "ctp.origin"
unit = "register"
[[sinks.binary]]
am_type = 27
byte_order = "little"
fields = ["heard:u16", "by:u16", "rssi:u8"]
sender = "heard"
receiver = "by"
unit = "register-u8"
"""


def encode_printf_frames(text):
    """Return the frames in which TinyOS's printf sends `text`."""
    pieces = (text[start : start + 28].ljust(28, b"\0") for start in range(0, len(text), 28))
    return [encode_mote_frame(Packet(0xFFFF, 0, 0, AM_PRINTF, piece).encode()) for piece in pieces]


def encode_ctp_frame(origin, sequence, links):
    """Return a CTP frame with a neighbour table of four slots."""
    entries = b"".join(struct.pack(">HbB", tx, dbm + 45, 100) for tx, dbm in links).ljust(16, b"\0")
    payload = struct.pack(">BBHHBBB", 0, 1, 10, origin, sequence % 256, 7, len(links)) + entries
    return encode_mote_frame(Packet(0, 99, 0x22, 0x71, payload).encode())


def encode_telos_1x_frame(am_type, payload):
    return encode_frame(struct.pack("<BB5xHBB", DATA_1X, len(payload), 0x7E, am_type, 0x7D) + payload)


def _write_ctp_frames(rows):
    return b"".join(encode_ctp_frame(rx, number % 251, [(tx, dbm)]) for number, (_, tx, rx, dbm) in enumerate(rows))


def _build_writer(record, head=b""):
    def write(rows):
        records = (record(*row) for row in rows)
        return head + b"".join(r if isinstance(r, bytes) else f"{r}\n".encode() for r in records)

    return write


def _format_hex(tx, dbm):
    return build_rssi_demo_packet(tx, dbm).encode().hex(" ") + " "


def _format_clock(t):
    hours = f"{t // 3600:.0f}:" if t >= 3600 else ""
    return f"{hours}{t // 60 % 60:02.0f}:{t % 60:06.3f}"


def _format_line(tx, dbm):
    return f"from {tx}, rssi {dbm}"


_write_plain_text = _build_writer(lambda t, tx, rx, dbm: _format_line(tx, dbm))


class LogWriter(NamedTuple):
    write: Callable
    per_sink: bool = False
    """A file holds what one receiver heard, and does not name it."""
    time_offset: float | None = None
    """Seconds added to each time, or None if the format has no times."""


LOG_WRITERS = {
    "raw": LogWriter(
        _build_writer(lambda t, tx, rx, dbm: encode_mote_frame(build_rssi_demo_packet(tx, dbm).encode())), True
    ),
    "raw-printf": LogWriter(lambda rows: b"".join(encode_printf_frames(_write_plain_text(rows))), True),
    "raw-ctp": LogWriter(_write_ctp_frames),
    "raw-1x": LogWriter(
        _build_writer(lambda t, tx, rx, dbm: encode_telos_1x_frame(27, struct.pack("<HHb", tx, rx, dbm + 45)))
    ),
    "java-listen": LogWriter(_build_writer(lambda t, tx, rx, dbm: _format_hex(tx, dbm).upper()), True),
    "seriallisten": LogWriter(_build_writer(lambda t, tx, rx, dbm: _format_hex(tx, dbm)), True),
    "stamped-listen": LogWriter(
        _build_writer(lambda t, tx, rx, dbm: f"{EPOCH + t:.6f} {_format_hex(tx, dbm)}"), True, EPOCH
    ),
    "prettylisten": LogWriter(
        _build_writer(
            lambda t, tx, rx, dbm: f"dest 65535, src {tx}, length 2, group 63, type 10\n  {_format_hex(tx, dbm)[-6:]}"
        ),
        True,
    ),
    "rssidemo": LogWriter(
        _build_writer(lambda t, tx, rx, dbm: f"Rssi Message received from node {tx}: Rssi = {dbm + 45}"), True
    ),
    "msgreader": LogWriter(
        _build_writer(
            lambda t, tx, rx, dbm: f"{round((EPOCH + t) * 1e3)}: Message <RssiMsg> \n  [rssi={(dbm + 45) % 2**64:#x}]\n"
        ),
        True,
        EPOCH,
    ),
    "contiki": LogWriter(lambda rows: b"Contiki 3.0 started. Node id is set to 3.\n" + _write_plain_text(rows), True),
    "cooja": LogWriter(
        _build_writer(lambda t, tx, rx, dbm: f"{_format_clock(t)}\tID:{rx}\t{_format_line(tx, dbm)}"),
        time_offset=0,
    ),
    "cooja-ms": LogWriter(
        _build_writer(lambda t, tx, rx, dbm: f"{t * 1e3:.0f}\tID:{rx}\t{_format_line(tx, dbm)}"), time_offset=0
    ),
    "cooja-script": LogWriter(
        _build_writer(lambda t, tx, rx, dbm: f"{t * 1e6:.0f} {rx} {_format_line(tx, dbm)}"), time_offset=0
    ),
    "iotlab": LogWriter(
        _build_writer(lambda t, tx, rx, dbm: f"{EPOCH + t:.6f};m3-{rx};{_format_line(tx, dbm)}"), time_offset=EPOCH
    ),
    "flocklab": LogWriter(
        _build_writer(
            lambda t, tx, rx, dbm: f"{EPOCH + t:.6f},{rx + 20},{rx},r,{_format_line(tx, dbm)}",
            b"# timestamp,observer_id,node_id,direction,output\n",
        ),
        time_offset=EPOCH,
    ),
    "csv": LogWriter(
        _build_writer(lambda t, tx, rx, dbm: f"{t:.3f},{tx},{rx},{dbm}", b"t,tx,rx,rssi_dbm\n"), time_offset=0
    ),
}


def list_rows(batches):
    """Return (t, sender, receiver, rssi_dbm) of each reading, with None for a missing time or sender."""
    return [
        (None if t != t else t, batch.ids[tx] if tx >= 0 else None, batch.ids[rx], dbm)
        for batch in batches
        for t, tx, rx, dbm in zip(batch.t.tolist(), batch.tx, batch.rx, batch.rssi_dbm.tolist(), strict=True)
    ]
