"""Reassembly and matching of the lines that sinks print, as unframed text or in TinyOS printf packets."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from motefix import limits
from motefix.decoding.columns import DecodedReadings, merge_decoded
from motefix.decoding.diagnostics import InputDiagnostics, count_by_source
from motefix.decoding.text_patterns import TimeParser, match_lines
from motefix.decoding.validation import MISSING_ID
from motefix.site.sinks import Sink
from motefix_calibration.arrays import FloatArray, IntArray
from motefix_protocol.batch import PacketBatch


class LineAssembler:
    """Splits a byte stream into lines. A line is corrupt if it is too long, or contains a gap or a NUL."""

    def __init__(self) -> None:
        self._partial_line = b""

    def mark_gap(self) -> None:
        """Record that bytes were lost at this point of the stream."""
        self._partial_line = b"\0"

    def feed(self, data: bytes) -> list[str]:
        """Return one line for each line feed in `data`, with "" in place of a corrupt one."""
        complete, separator, self._partial_line = (self._partial_line + data.replace(b"\r", b"")).rpartition(b"\n")
        if len(self._partial_line) > limits.MAX_LINE_BYTES:
            self.mark_gap()
        lines = complete.decode(errors="replace").split("\n") if separator else []
        return ["" if "\0" in line or len(line) > limits.MAX_LINE_BYTES else line for line in lines]


class _SinkLines(NamedTuple):
    sink_index: int
    lines: list[str]
    t: FloatArray
    record_index: IntArray
    """Of the packet or chunk that completed each line."""


class TextStreamDecoder:
    """Decodes the text of all sinks. The lines of sinks that declare the same patterns are matched in one call."""

    def __init__(
        self, sinks: Sequence[Sink], diagnostics: Sequence[InputDiagnostics], parse_times: TimeParser | None
    ) -> None:
        self._sinks, self._diagnostics, self._parse_times = sinks, diagnostics, parse_times
        self._assemblers = [LineAssembler() for _ in sinks]
        self._format_keys = [repr(sink.text) for sink in sinks]

    def mark_gap(self, sink_index: int) -> None:
        """Invalidate the sink's current line, because bytes were lost."""
        self._assemblers[sink_index].mark_gap()

    def decode_unframed(self, chunks: Sequence[bytes], t: FloatArray, sink_indices: IntArray) -> DecodedReadings:
        """Return the readings in the lines that `chunks` complete. `sink_indices[i]` sent `chunks[i]` at `t[i]`."""
        parts = []
        for sink_index in np.unique(sink_indices).tolist():
            chunk_indices = np.flatnonzero(sink_indices == sink_index)
            own_chunks = [chunks[index] for index in chunk_indices.tolist()]
            lines = self._assemblers[sink_index].feed(b"".join(own_chunks))
            last_chunks = chunk_indices.repeat([chunk.count(b"\n") for chunk in own_chunks])
            parts.append(_SinkLines(sink_index, lines, t[last_chunks], last_chunks))
        decoded, unmatched_counts = self._match_lines(parts)
        for sink_index, count in unmatched_counts.items():
            self._diagnostics[sink_index].counters.other += count
        return decoded

    def decode_printf(self, packets: PacketBatch, gaps: Mapping[int, Sequence[int]]) -> DecodedReadings:
        """Return the readings in the lines that these printf packets complete.

        `gaps[sink_index]` lists, for each corrupt frame of that sink, the `index` of the packet that followed it.
        """
        parts = []
        for sink_index in sorted({*np.flatnonzero(np.bincount(packets.sink)).tolist(), *gaps}):
            rows = np.flatnonzero(packets.sink == sink_index)
            payloads, assembler = packets.payload[rows], self._assemblers[sink_index]
            gap_rows = np.unique(packets.index[rows].searchsorted(gaps.get(sink_index, ())))
            lines = []
            for segment_number, segment in enumerate(np.split(payloads, gap_rows)):
                if segment_number:
                    assembler.mark_gap()
                lines += assembler.feed(segment.tobytes().replace(b"\0", b""))  # printf pads with NULs
            last_rows = rows[np.nonzero(payloads == ord("\n"))[0]]
            parts.append(_SinkLines(sink_index, lines, packets.t[last_rows], packets.index[last_rows]))
        return self._match_lines(parts)[0]

    def _match_lines(self, parts: Sequence[_SinkLines]) -> tuple[DecodedReadings, dict[int, int]]:
        """Return the readings in `parts`, and for each sink index the number of lines that contain none."""
        groups: dict[str, list[_SinkLines]] = defaultdict(list)
        for part in parts:
            self._diagnostics[part.sink_index].count_lines(part.t)
            groups[self._format_keys[part.sink_index]].append(part)
        decoded = []
        unmatched_counts: dict[int, int] = {}
        for group in groups.values():
            lines: list[str] = []
            nodes: list[str] = []
            for part in group:
                lines += part.lines
                nodes += [self._sinks[part.sink_index].node or MISSING_ID] * len(part.lines)
            formats = self._sinks[group[0].sink_index].text
            t = np.concatenate([part.t for part in group])
            (readings, line_indices), timed_out_lines = match_lines(formats, lines, t, nodes, self._parse_times)
            record_index = np.concatenate([part.record_index for part in group])
            decoded.append(DecodedReadings(readings, record_index[line_indices]))
            line_sinks = np.repeat([part.sink_index for part in group], [len(part.lines) for part in group])
            for diagnostics, count in count_by_source(self._diagnostics, line_sinks[timed_out_lines]):
                diagnostics.evidence.pattern_timeout_count += count
            counts = np.bincount(np.delete(line_sinks, line_indices), minlength=len(self._sinks))
            unmatched_counts |= {part.sink_index: int(counts[part.sink_index]) for part in group}
        return merge_decoded(decoded), unmatched_counts
