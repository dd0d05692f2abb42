"""Compiles the motes' portable C for the host, and drives many instances of it in tests/firmware/network_simulator."""

import subprocess
from pathlib import Path

from motefix_protocol.compact_report import CompactReport
from motefix_protocol.fields import Role
from motefix_protocol.framing import encode_mote_frame
from motefix_protocol.link_layer import SerialCodec
from motefix_protocol.messages import build_packet, decode_message
from motefix_protocol.packets import DEFAULT_GROUP, Packet, parse_packet
from motefix_protocol.settings import Settings

TEST_SOURCE_DIRECTORY = Path(__file__).parents[1] / "firmware"
FIRMWARE_DIRECTORY = Path(__file__).parents[2] / "firmware-protocol" / "firmware"
SANITIZER_FLAGS = ("-O1", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
COMMON_FLAGS = ("-std=c99", "-D_XOPEN_SOURCE=700", "-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Werror")
BASE_STATION = 3
"""The role of a node that behaves as a stock TinyOS BaseStation."""
DEFAULT_SETTINGS = Settings()

ANCHORS = {1: (0, 0), 2: (20, 0), 3: (0, 20), 4: (20, 20), 5: (45, 10), 6: (70, 0), 7: (100, 15)}
"""The radio range is about 90 m, so the last is out of the first one's range."""
TAG, TAG_POSITION = 100, (12, 7)


def compile_program(sources, executable, flags=SANITIZER_FLAGS):
    """Compile `sources` with the codec into `executable`, and return its path."""
    includes = [f"-I{FIRMWARE_DIRECTORY / part}" for part in ("codec", "mote")]
    codec = FIRMWARE_DIRECTORY / "codec" / "motefix_codec.c"
    subprocess.run(["gcc", *COMMON_FLAGS, *flags, *includes, *sources, codec, "-lm", "-o", executable], check=True)
    return executable


def compile_simulator(output_directory, flags=SANITIZER_FLAGS):
    sources = [*TEST_SOURCE_DIRECTORY.glob("network_simulator/*.c"), *FIRMWARE_DIRECTORY.glob("mote/*.c")]
    return compile_program(sources, output_directory / "network_simulator", flags)


class FirmwareNetwork:
    """Drives one simulator process. A mote is identified by its index, in the order of `add_mote` calls.

    By default the path gain follows from distance alone. `compute_gains(channel)`, if given, returns the gains in dB
    of all links, as a sender-by-receiver array; it is called at most once for each channel in each `run`.
    """

    def __init__(self, executable, seed=1, loss=0.1, compute_gains=None):
        self._process = subprocess.Popen([executable], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.now = 0.0
        self.serial_output = []  # (mote, t, bytes)
        self.radio_frames = []  # (mote, t, channel, frame), while tracing
        self._mote_count = 0
        self._compute_gains = compute_gains
        self.execute("seed", seed)
        self.execute("loss", loss)
        if compute_gains:
            self.execute("external_gains")

    def close(self):
        self._process.communicate()
        assert self._process.returncode == 0

    def execute(self, *arguments):
        """Run one command of the simulator, collect its events, and return its result if it has one."""
        words = [f"x{argument.hex()}" if isinstance(argument, bytes) else str(argument) for argument in arguments]
        self._write_input(f"{' '.join(words)}\n".encode())
        result = None
        while (line := self._process.stdout.readline().decode()) != "done\n":
            kind, mote, number, *fields = line.split()
            if kind == "result":
                result = float(number)
            elif kind == "gains":
                self._write_input(self._compute_gains(int(fields[0])).astype("float32").tobytes())
            else:
                self._record_event(kind, int(mote), float(number), int(fields[0]), bytes.fromhex(fields[1]))
        return result

    def _write_input(self, data):
        self._process.stdin.write(data)
        self._process.stdin.flush()

    def _record_event(self, kind, mote, t, channel, data):
        if kind == "air":
            self.radio_frames.append((mote, t, channel, data))
        elif kind == "overheard":
            self.serial_output.append((mote, t, encode_mote_frame(parse_radio_frame(data).encode())))
        else:
            self.serial_output.append((mote, t, data))

    def add_mote(self, address, role, x=0, y=0, settings=DEFAULT_SETTINGS, clock_s=0):
        """Add a mote whose clock starts at `clock_s`, switch it on, and return its index."""
        mote = self._mote_count
        self._mote_count += 1
        self.execute("add", mote, address, int(role), settings.encode())
        self.execute("move", mote, x, y)
        self.execute("on", mote, clock_s)
        if role == BASE_STATION:
            self.execute("tune", mote, settings.channels[-1])
        return mote

    def add_site(self, settings=DEFAULT_SETTINGS, first_role=Role.SINK):
        """Add ANCHORS as motes 0 to 6, and TAG as mote 7."""
        for address, (x, y) in ANCHORS.items():
            self.add_mote(address, first_role if address == 1 else Role.ANCHOR, x, y, settings)
            self.run(0.37)
        self.add_mote(TAG, Role.TAG, *TAG_POSITION, settings)

    def run(self, seconds):
        """Advance the simulation by `seconds`."""
        self.execute("run", seconds)
        self.now += seconds

    def write_message(self, mote, message):
        """Send `message` to a mote's serial line, with a sequence number that needs escaping."""
        self.execute("write", mote, SerialCodec().encode_packet(build_packet(message), 0x7E))

    def broadcast_message(self, base_station, message):
        """Transmit `message` from a stock BaseStation."""
        header = bytes([0x41, 0x88, 0, DEFAULT_GROUP, 0, 0xFF, 0xFF, 0, 0, 0x3F, message.AM_TYPE])
        self.execute("inject", base_station, header + message.encode())

    def get_messages(self, mote, message_class, since=0.0):
        """Return the messages of one class on a mote's serial line."""
        stream = b"".join(data for source, t, data in self.serial_output if source == mote and t >= since)
        chunk = SerialCodec().feed(stream)
        assert not chunk.gap_indices
        packets = [packet for packet in map(parse_packet, chunk.packets) if packet.am_type == message_class.AM_TYPE]
        return [decode_message(packet.am_type, packet.payload) for packet in packets]

    def get_links(self, mote, since=0.0):
        """Return (receiver, link) for each entry reported on a mote's serial line, without duplicates."""
        reports = {report.header[:3]: report for report in self.get_messages(mote, CompactReport, since)}
        return [(report.header.origin, link) for report in reports.values() for link in report.links]


def parse_radio_frame(frame):
    """Return the active message in an IEEE 802.15.4 frame, or None for an acknowledgement."""
    if len(frame) == 3:
        return None
    assert (frame[0] & ~0x20, frame[1], frame[3:5], frame[9]) == (0x41, 0x88, bytes([DEFAULT_GROUP, 0]), 0x3F)
    destination, source = int.from_bytes(frame[5:7], "little"), int.from_bytes(frame[7:9], "little")
    return Packet(destination, source, DEFAULT_GROUP, frame[10], frame[11:])
