"""The client side of the SerialForwarder protocol: a two-byte greeting, then length-prefixed packets over TCP.

The stream has no delimiters, so it cannot be decoded from an arbitrary offset, as a recording or a lossy queue
requires. The client therefore cuts it into *blocks*: the server's version byte followed by whole packets.
"""

DEFAULT_PORT = 9002
GREETING_SIZE = 2
VERSION_2X, VERSION_1X = b"U", b"T"


class ForwarderClient:
    """The state of one connection to a SerialForwarder."""

    def __init__(self) -> None:
        self._version = VERSION_2X
        self._partial_packet = b""

    def answer_greeting(self, greeting: bytes) -> bytes:
        """Return the reply to the server's `greeting`. Raise ValueError if the server is no SerialForwarder."""
        self._version = greeting[:1]
        if self._version not in (VERSION_2X, VERSION_1X):
            raise ValueError("not a SerialForwarder: for framed bytes over TCP, use socket://")
        return self._version + b" "

    def feed(self, data: bytes) -> bytes:
        """Return a block with the packets that `data` completes, or b"" if it completes none."""
        stream = self._partial_packet + data
        _, end = split_packets(stream)
        self._partial_packet = stream[end:]
        return self._version + stream[:end] if end else b""


def split_packets(stream: bytes) -> tuple[list[bytes], int]:
    """Return the whole length-prefixed packets at the start of `stream`, and the offset at which they end."""
    packets = []
    start = 0
    while start < len(stream):
        end = start + 1 + stream[start]
        if end > len(stream):
            break
        packets.append(stream[start + 1 : end])
        start = end
    return packets, start


def add_length_prefix(packet: bytes) -> bytes:
    """Encode `packet` for the TCP stream."""
    return bytes([len(packet)]) + packet
