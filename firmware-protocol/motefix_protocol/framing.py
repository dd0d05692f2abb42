"""HDLC-like TinyOS serial framing, as motes implement it (TEP 113 differs).

A frame is `flag, kind, [sequence], packet, CRC, flag`, byte-stuffed between the flags. Its *body* is the unescaped
bytes from the kind to the end of the packet. The CRC is the CRC-16/XMODEM of the body, low byte first.
"""

from binascii import crc_hqx

FRAME_KINDS = range(0x40, 0x46)
ACK_1X, ACKED_DATA_1X, DATA_1X, ACK, ACKED_DATA, DATA = FRAME_KINDS

FLAG = b"\x7e"
MIN_FRAME_SIZE, MAX_FRAME_SIZE = 4, 255
"""Limits on the unescaped bytes between two flags."""

_ESCAPE = b"\x7d"
_ESCAPED_FLAG, _ESCAPED_ESCAPE = b"\x7d\x5e", b"\x7d\x5d"
_MAX_BUFFER_SIZE = 2 * MAX_FRAME_SIZE + 1
"""A partial frame that is truncated to this size is still too long, even if every byte of it is escaped."""


def encode_frame(body: bytes) -> bytes:
    """Append the CRC to `body`, escape it, and delimit it with flags."""
    content = body + crc_hqx(body, 0).to_bytes(2, "little")
    return FLAG + content.replace(_ESCAPE, _ESCAPED_ESCAPE).replace(FLAG, _ESCAPED_FLAG) + FLAG


def encode_mote_frame(packet: bytes) -> bytes:
    """Frame `packet` as a mote does: without a sequence number or an acknowledgement request."""
    return encode_frame(bytes([DATA]) + packet)


def encode_host_frame(packet: bytes, sequence: int) -> bytes:
    """Frame `packet` with an acknowledgement request, the only kind that every TinyOS release accepts from a host."""
    return encode_frame(bytes([ACKED_DATA, sequence % 256]) + packet)


def encode_ack_frame(body: bytes) -> bytes:
    """Return the frame that acknowledges `body`, whose kind is ACKED_DATA or ACKED_DATA_1X."""
    return encode_frame(bytes([ACK if body[0] == ACKED_DATA else ACK_1X, body[1]]))


def contains_frame(data: bytes) -> bool:
    """Return whether `data` holds at least one TinyOS frame with a valid CRC."""
    bodies, _ = Deframer().feed(data)
    return any(body[0] in FRAME_KINDS for body in bodies)


class Deframer:
    """Incremental frame parser. The result does not depend on chunk boundaries, and it resynchronizes at each flag."""

    def __init__(self) -> None:
        self._partial_frame: bytes | None = None  # None until the first flag, since a stream may start in mid-frame

    def feed(self, data: bytes) -> tuple[list[bytes], list[int]]:
        """Parse the frames that `data` completes.

        Returns the bodies of the valid frames and, for each corrupt frame, the number of bodies that precede it.
        """
        frames = data.split(FLAG)
        if self._partial_frame is not None:
            frames[0] = self._partial_frame + frames[0]
        elif len(frames) > 1:
            frames[0] = b""
        else:
            return [], []
        self._partial_frame = frames.pop()[:_MAX_BUFFER_SIZE]
        bodies: list[bytes] = []
        gap_indices = []
        for frame in filter(None, frames):
            if 0x7D in frame:
                frame = frame.replace(_ESCAPED_FLAG, FLAG).replace(_ESCAPED_ESCAPE, _ESCAPE)
            body = frame[:-2]
            if MIN_FRAME_SIZE <= len(frame) <= MAX_FRAME_SIZE and crc_hqx(body, 0) == frame[-2] + 256 * frame[-1]:
                bodies.append(body)
            else:
                gap_indices.append(len(bodies))
        return bodies, gap_indices
