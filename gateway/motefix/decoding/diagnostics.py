"""Counters of each sink or file, and the diagnosis of configuration faults from them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from motefix.tables.printable import is_printable_text
from motefix_calibration.arrays import FloatArray, IntArray

RSSI_BIN_EDGES_DBM = (-102.0, -56.0, -44.5, -30.0, 20.0, 105.0)
"""A CC2420 measures -100 to 0 dBm, which its register holds as -55 to 45. The bins tell these scales apart, and
RSSI without its minus sign from a negative byte that was read as unsigned.
"""

SAMPLE_BYTES = 512
"""The number of recent bytes that are kept of a stream that has yielded no reading."""

PATTERN_TIMEOUT = (
    "matching the pattern exceeded its timeout: it backtracks, as nested repeats like (\\w+ ?)+ do; "
    "remove the inner or the outer repeat"
)


@dataclass(frozen=True)
class DiagnosisThresholds:
    """The evidence that a diagnosis needs. Each is set so that start-up noise on a healthy sink stays below it."""

    min_sample_bytes: int = 64
    """To classify a stream without valid frames as text or noise."""
    error_allowance: int = 5
    max_error_ratio: float = 1 / 20
    """Corrupt frames or impossible values are reported above `error_allowance` plus this share of the valid ones."""
    max_unacknowledged_commands: int = 3
    max_unreadable_report_ratio: float = 1 / 100
    max_unmeasured_packets: int = 20
    """RssiDemo packets with the value 0, from a sink that also yields readings."""
    startup_line_count: int = 100
    startup_duration_s: float = 30.0
    """A live sink may print this many lines, for this long, before the first that matches a pattern."""
    min_histogram_count: int = 20
    """Link readings, to judge the RSSI scale."""
    min_offset_fraction: float = 1 / 3
    """The share of link readings that must lie in an implausible bin to report a 45 dB offset."""


_THRESHOLDS = DiagnosisThresholds()


@dataclass
class Counters:
    """Monotonic counters. The field names are keys of the `health` message and names of metrics."""

    bytes: int = 0
    frames: int = 0
    """Valid frames, or lines of unframed text."""
    crc_errors: int = 0
    other: int = 0
    """Packets and lines that contain no RSSI."""
    impossible: int = 0
    """Readings whose RSSI is missing or out of range."""
    readings: int = 0
    commands: int = 0
    acks: int = 0

    def __sub__(self, earlier: Counters) -> Counters:
        return Counters(**{name: count - getattr(earlier, name) for name, count in vars(self).items()})


@dataclass
class FaultEvidence:
    """Observations since a source was last opened that indicate a configuration fault."""

    sample: bytes = b""
    """The last SAMPLE_BYTES received before the first reading."""
    has_header: bool = False
    """The source is a table whose header was recognized."""
    tinyos1_frame_count: int = 0
    unexpected_frame_count: int = 0
    """Valid frames from a sink that is declared as unframed text."""
    unreadable_report_count: int = 0
    """Packets with one of motefix's AM types that this version cannot decode."""
    unmeasured_count: int = 0
    """RssiDemo values that the sink left at 0."""
    missing_receiver_count: int = 0
    missing_sender_count: int = 0
    line_count: int = 0
    first_line_time: float = math.inf
    last_line_time: float = -math.inf
    pattern_timeout_count: int = 0
    """Lines whose search was given up."""
    other_am_types: set[int] = field(default_factory=set)
    rssi_histogram: IntArray = field(default_factory=lambda: np.zeros(len(RSSI_BIN_EDGES_DBM) + 1, int))
    """Link readings in each bin of RSSI_BIN_EDGES_DBM, the two unbounded bins included."""


@dataclass
class InputDiagnostics:
    """The counters and fault evidence of one sink or file, with what its configuration leads one to expect."""

    baud: int | None = None
    """Of a live serial port; None for a file."""
    expects_text: bool = False
    expects_acks: bool = False
    is_declared_dbm: bool = False
    """The user has stated that the values are in dBm, which may be wrong."""
    counters: Counters = field(default_factory=Counters)
    counters_at_open: Counters = field(default_factory=Counters)
    evidence: FaultEvidence = field(default_factory=FaultEvidence)

    def reset_evidence(self) -> None:
        """Base further diagnoses only on what arrives from now on. Called when the source is opened."""
        self.counters_at_open, self.evidence = replace(self.counters), FaultEvidence()

    def count_bytes(self, data: bytes) -> None:
        """Count received bytes, and sample them for as long as the source has yielded no reading."""
        self.counters.bytes += len(data)
        if self.counters.readings == self.counters_at_open.readings:
            self.evidence.sample = (self.evidence.sample + data[-SAMPLE_BYTES:])[-SAMPLE_BYTES:]

    def count_lines(self, t: FloatArray) -> None:
        """Count complete lines of text that arrived at the ascending times `t`."""
        if len(t):
            self.evidence.line_count += len(t)
            self.evidence.first_line_time = min(self.evidence.first_line_time, t[0])
            self.evidence.last_line_time = t[-1]

    def list_problems(self, *, is_final: bool = True) -> list[str]:
        """Return each diagnosed fault with its remedy. No text contains a count, so a lasting fault reads the same.

        Unless `is_final`, more data will follow, and a sink's start-up messages are no fault.
        """
        counts = self.counters - self.counters_at_open
        return [
            *self._diagnose_stream(counts),
            *self._diagnose_content(counts, is_final),
            *self._diagnose_values(counts),
        ]

    def _diagnose_stream(self, counts: Counters) -> Iterator[str]:
        """Yield faults of the byte stream: framing, baud rate, corruption and missing acknowledgements."""
        has_valid_data = counts.readings or (counts.frames and not self.expects_text)
        if self.evidence.unexpected_frame_count:
            yield 'sends TinyOS frames, not bare text (printf is framed too): remove framing = "text"'
        elif counts.frames and _exceeds_error_ratio(counts.crc_errors, counts.frames):
            yield (
                "more than 1 frame in 20 is damaged: check the cable and the mote's power, and whether another "
                "program reads the same port; if a reset of the mote helps, set reset = true"
            )
        elif not has_valid_data and len(self.evidence.sample) >= _THRESHOLDS.min_sample_bytes:
            if not is_printable_text(self.evidence.sample.decode("ascii", "replace")):
                other_baud = 115200 if self.baud == 57600 else 57600
                remedy = f"try baud = {other_baud}" if self.baud else "or the file is no serial dump"
                yield f"bytes but no valid frame or text: the baud rate is probably wrong; {remedy}"
            elif not self.expects_text:
                yield 'sends text, not TinyOS frames: set framing = "text" and declare its lines in [[sinks.text]]'
        if self.expects_acks and counts.commands > _THRESHOLDS.max_unacknowledged_commands and not counts.acks:
            yield "acknowledges no command: its firmware does not read the serial line, or needs a reset"

    def _diagnose_content(self, counts: Counters, is_final: bool) -> Iterator[str]:
        """Yield the reasons why valid packets or lines produce no readings."""
        evidence = self.evidence
        if evidence.unreadable_report_count > counts.readings * _THRESHOLDS.max_unreadable_report_ratio:
            yield "carries motefix's AM types in a form that this version cannot read: flash the motes again"
        if evidence.pattern_timeout_count:
            yield f"lines were skipped, because {PATTERN_TIMEOUT}"
        if evidence.missing_receiver_count:
            yield "its messages do not name the receiver: give the sink's node (node = ..., or --node)"
        if evidence.missing_sender_count:
            yield "its lines name no sender: add (?P<sender>...) to the pattern, or give the only one with --sender"
        has_rssi = any(
            (counts.readings, counts.impossible, evidence.missing_receiver_count, evidence.missing_sender_count)
        )
        if evidence.unmeasured_count > (_THRESHOLDS.max_unmeasured_packets if has_rssi else 0):
            yield (
                "this sink measures no RSSI: RssiDemo's messages arrive with the value left at 0, as through a plain "
                "BaseStation; install RssiBase on it"
            )
        elif has_rssi or (evidence.line_count and not is_final and self._is_starting_up()):
            return
        elif evidence.tinyos1_frame_count:
            yield "sends TinyOS 1.x frames, none of which fits a declared message: see [[sinks.binary]]"
        elif evidence.line_count:
            yield "prints lines, but none fits a pattern: declare one in [[sinks.text]], or with --pattern"
        elif evidence.other_am_types:
            am_types = ", ".join(map(str, sorted(evidence.other_am_types)[:8]))
            yield f"no message with RSSI, only AM type {am_types}: if one holds RSSI, declare it in [[sinks.binary]]"

    def _is_starting_up(self) -> bool:
        """Return whether the lines so far are few and recent enough to be a mote's boot messages."""
        duration_s = self.evidence.last_line_time - self.evidence.first_line_time
        return self.evidence.line_count < _THRESHOLDS.startup_line_count and duration_s < _THRESHOLDS.startup_duration_s

    def _diagnose_values(self, counts: Counters) -> Iterator[str]:
        """Yield faults of the declared unit, judged from the histogram of RSSI values."""
        below_sensitivity, weak, _, strong, very_strong, without_sign, unsigned = self.evidence.rssi_histogram
        total = self.evidence.rssi_histogram.sum()
        offset_threshold = (
            total * _THRESHOLDS.min_offset_fraction if total >= _THRESHOLDS.min_histogram_count else total
        )
        if without_sign > total / 2:
            yield "RSSI seems to be written without its minus sign, as 60 for -60 dBm: capture the sign, or negate it"
        elif unsigned + without_sign > total / 2:
            yield "most values are impossible: a signed number may be read as unsigned; see the units with -u8 and -u16"
        elif below_sensitivity > offset_threshold and not strong + very_strong:
            yield 'RSSI looks 45 dB too low for a CC2420: if the firmware already gives dBm, the unit is "dbm"'
        elif self.is_declared_dbm and very_strong > offset_threshold and not below_sensitivity + weak:
            yield 'RSSI looks 45 dB too high: if the firmware gives the CC2420\'s register, the unit is "register"'
        elif _exceeds_error_ratio(counts.impossible, counts.readings):
            yield "more than 1 value in 20 is impossible: check the declared unit and layout"


def _exceeds_error_ratio(error_count: int, valid_count: int) -> bool:
    return error_count > _THRESHOLDS.error_allowance + valid_count * _THRESHOLDS.max_error_ratio


def count_by_source(
    diagnostics: Sequence[InputDiagnostics], source_indices: IntArray
) -> Iterator[tuple[InputDiagnostics, int]]:
    """Yield each element of `diagnostics` whose index occurs in `source_indices`, with the number of occurrences."""
    counts = np.bincount(source_indices).tolist()
    return ((diagnostics[index], count) for index, count in enumerate(counts) if count)
