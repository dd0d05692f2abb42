"""Codecs between the bytes of a sink's connection and TinyOS 2.x packets, for serial lines and SerialForwarders."""

from dataclasses import dataclass

from motefix_protocol import forwarder, framing
from motefix_protocol.packets import AM_DISPATCH, Packet, convert_tinyos1_packet, convert_tinyos2_packet

_PLAIN_DATA_PREFIX = bytes([framing.DATA, AM_DISPATCH])


@dataclass(slots=True)
class DecodedChunk:
    """The content of one chunk of a sink's bytes."""

    packets: list[bytes]
    """TinyOS 2.x packets from the dispatch byte on; b"" for a valid frame that holds no active message."""
    gap_indices: list[int]
    """For each corrupt frame, the number of `packets` that precede it."""
    frame_count: int
    """Valid frames, including acknowledgements."""
    reply: bytes = b""
    """Acknowledgements to write back to the sink."""
    ack_count: int = 0
    tinyos1_frame_count: int = 0


class SerialCodec:
    """TinyOS serial frames, from a serial line, a raw TCP stream or a dump file."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Discard any partial frame, because the connection was reopened."""
        self._deframer = framing.Deframer()

    def feed(self, data: bytes) -> DecodedChunk:
        """Decode the frames that `data` completes."""
        bodies, gap_indices = self._deframer.feed(data)
        packets = [body[1:] for body in bodies if body[:2] == _PLAIN_DATA_PREFIX]
        if len(packets) == len(bodies):
            return DecodedChunk(packets, gap_indices, len(bodies))
        return _decode_mixed_frames(bodies, gap_indices)

    def encode_packet(self, packet: Packet, sequence: int = 0) -> bytes:
        """Return the bytes that deliver `packet` to the sink, whose acknowledgement will repeat `sequence`."""
        return framing.encode_host_frame(packet.encode(), sequence)


def _decode_mixed_frames(bodies: list[bytes], body_gap_indices: list[int]) -> DecodedChunk:
    """Decode frames of any kind: acknowledgements, frames that request one, and TinyOS 1.x."""
    chunk = DecodedChunk([], [], len(bodies))
    replies = []
    packet_counts = [0]  # after each number of bodies
    for body in bodies:
        kind, data = body[0], body[1:]
        if kind in (framing.ACKED_DATA, framing.ACKED_DATA_1X):
            replies.append(framing.encode_ack_frame(body))
            data = body[2:]
        match kind:
            case framing.ACK | framing.ACK_1X:
                chunk.ack_count += 1
            case framing.DATA | framing.ACKED_DATA:
                chunk.packets.append(convert_tinyos2_packet(data))
            case framing.DATA_1X | framing.ACKED_DATA_1X:
                chunk.tinyos1_frame_count += 1
                chunk.packets.append(convert_tinyos1_packet(data))
            case _:
                chunk.packets.append(b"")
        packet_counts.append(len(chunk.packets))
    chunk.gap_indices = [packet_counts[index] for index in body_gap_indices]
    chunk.reply = b"".join(replies)
    return chunk


class ForwarderCodec:
    """The blocks of `forwarder.ForwarderClient`.

    Recordings and forwarding gateways of release 0.1 hold a SerialForwarder's packets as serial frames instead. A chunk
    that is no block is decoded as such, and commands are then framed too.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forget the server's version, because the connection was reopened."""
        self._serial_codec = SerialCodec()
        self._version: bytes | None = forwarder.VERSION_2X  # None while the chunks are serial frames

    def feed(self, data: bytes) -> DecodedChunk:
        """Decode one block."""
        version = data[:1]
        if version not in (forwarder.VERSION_2X, forwarder.VERSION_1X):
            self._version = None
            return self._serial_codec.feed(data)
        self._version = version
        packets, _ = forwarder.split_packets(data[1:])
        count = len(packets)
        if version == forwarder.VERSION_1X:
            return DecodedChunk(list(map(convert_tinyos1_packet, packets)), [], count, tinyos1_frame_count=count)
        return DecodedChunk(list(map(convert_tinyos2_packet, packets)), [], count)

    def encode_packet(self, packet: Packet, sequence: int = 0) -> bytes:
        """Return the bytes that deliver `packet` to the server; none for TinyOS 1.x, which could not parse it."""
        if self._version is None:
            return self._serial_codec.encode_packet(packet, sequence)
        return forwarder.add_length_prefix(packet.encode()) if self._version == forwarder.VERSION_2X else b""


type LinkCodec = SerialCodec | ForwarderCodec


def is_forwarder_url(url: str) -> bool:
    """Return whether a sink's `url` names a SerialForwarder."""
    return url.startswith(("sf:", "sf@"))


def create_codec(url: str) -> LinkCodec:
    """Create the codec for the sink at `url`."""
    return ForwarderCodec() if is_forwarder_url(url) else SerialCodec()
