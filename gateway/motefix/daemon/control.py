"""The daemon's end of the control socket. It never blocks, so a client cannot delay a tick."""

import socket
from collections.abc import Iterable, Sequence
from contextlib import suppress

import structlog

from motefix.transport.control import get_control_address, is_authorized
from motefix.transport.ports import MAX_READ_SIZE
from motefix_protocol.fields import MessageError
from motefix_protocol.framing import encode_mote_frame
from motefix_protocol.link_layer import SerialCodec, create_codec
from motefix_protocol.messages import Configure, Hello, decode_message
from motefix_protocol.packets import parse_packet

MAX_CLIENTS = 4

log = structlog.get_logger()


class ControlServer:
    """Copies the packets of all sinks to each client, and accepts Hello and Configure messages from it."""

    def __init__(self, sink_urls: Sequence[str]) -> None:
        self._sink_urls = sink_urls
        self._sink_codecs = [create_codec(url) for url in sink_urls]
        self._listeners: dict[bytes, tuple[socket.socket, str]] = {}
        self._clients: dict[socket.socket, SerialCodec] = {}

    def update_listeners(self, sink_indices: Iterable[int]) -> None:
        """Listen on the addresses of these sinks and no others. A device's address can change when it is replugged."""
        urls = {get_control_address(self._sink_urls[index]): self._sink_urls[index] for index in sink_indices}
        for address in self._listeners.keys() - urls.keys():
            self._listeners.pop(address)[0].close()
        for address in urls.keys() - self._listeners.keys():
            with suppress(OSError):  # another daemon reads the same network sink, and serves its clients
                listener = socket.create_server(address, family=socket.AF_UNIX)
                listener.setblocking(False)
                self._listeners[address] = listener, urls[address]

    def copy_chunk(self, sink_index: int, data: bytes) -> None:
        """Send the packets in a sink's `data` to every client. A client that does not read in time loses them."""
        if not self._clients or not data:
            return
        frames = b"".join(map(encode_mote_frame, self._sink_codecs[sink_index].feed(data).packets))
        for client in self._clients:
            with suppress(OSError):
                client.send(frames, socket.MSG_NOSIGNAL)

    def receive_commands(self) -> list[Hello | Configure]:
        """Accept new clients, and return the commands that have arrived, each once."""
        for listener, url in self._listeners.values():
            with suppress(OSError):
                self._add_client(listener.accept()[0], url)
        packets = [*self._read_packets(client) for client in list(self._clients)]
        commands = []
        for packet in filter(None, map(parse_packet, dict.fromkeys(packets))):
            with suppress(MessageError):
                message = decode_message(packet.am_type, packet.payload)
                if isinstance(message, Hello | Configure):
                    commands.append(message)
        return commands

    def close(self) -> None:
        self.update_listeners([])
        while self._clients:
            self._clients.popitem()[0].close()

    def _add_client(self, client: socket.socket, url: str) -> None:
        if len(self._clients) >= MAX_CLIENTS or not is_authorized(client, url):
            log.warning("refused a `motefix configure` client: it lacks permission, or there are too many", sink=url)
            client.close()
            return
        client.setblocking(False)
        self._clients[client] = SerialCodec()

    def _read_packets(self, client: socket.socket) -> list[bytes]:
        """Return the packets that `client` has sent, and remove it if it has disconnected."""
        try:
            data = client.recv(MAX_READ_SIZE)
        except BlockingIOError:
            return []
        except OSError:
            data = b""
        if data:
            return self._clients[client].feed(data).packets
        del self._clients[client]
        client.close()
        return []
