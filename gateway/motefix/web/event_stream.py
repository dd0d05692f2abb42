"""Server-sent events. Each version of a topic is encoded once for all clients, and a slow client skips versions."""

import asyncio
from contextlib import suppress

import msgspec
from aiohttp import web

from motefix.web.snapshot_store import SnapshotStore, Topic

MAX_CLIENTS = 32
HEARTBEAT_INTERVAL_S = 2.0
MIN_PUSH_INTERVAL_S = 0.2
WRITE_TIMEOUT_S = 30.0
"""A client that reads nothing for this long is disconnected."""


class EventStream:
    """Pushes the changed topics of a SnapshotStore to every connected client."""

    def __init__(self, store: SnapshotStore) -> None:
        self._store = store
        self._change_events: set[asyncio.Event] = set()
        """One for each client."""
        self._encoded_topics: dict[Topic, tuple[int, bytes]] = {}

    async def serve_client(self, request: web.Request) -> web.StreamResponse:
        """Stream events until the client disconnects or times out, or the replay ends."""
        if len(self._change_events) >= MAX_CLIENTS:
            raise web.HTTPServiceUnavailable(text=f"The limit of {MAX_CLIENTS} clients has been reached.\n")
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"})
        loop, change_event = asyncio.get_running_loop(), asyncio.Event()
        self._change_events.add(change_event)
        self._store.on_change = lambda: loop.call_soon_threadsafe(self._notify_clients)
        try:
            await response.prepare(request)
            await self._push_changes(response, change_event)
        except ConnectionError, TimeoutError:
            if request.transport:
                request.transport.abort()
        finally:
            self._change_events.remove(change_event)
            if not self._change_events:
                self._store.on_change = None
                self._encoded_topics.clear()
        return response

    def _notify_clients(self) -> None:
        for change_event in self._change_events:
            change_event.set()

    async def _push_changes(self, response: web.StreamResponse, change_event: asyncio.Event) -> None:
        """Repeatedly send each topic that has a newer version than the client's, followed by a heartbeat."""
        sent_versions: dict[Topic, int] = {}
        while True:
            change_event.clear()
            heartbeat = self._store.describe_status()
            async with asyncio.timeout(WRITE_TIMEOUT_S):
                for topic, version in list(self._store.versions.items()):
                    if version != sent_versions.get(topic, 0):
                        sent_versions[topic] = version
                        await response.write(self._encode_topic(topic, version))
                await response.write(_encode_event("beat", heartbeat))
            if heartbeat["replay_ended"]:
                return
            await asyncio.sleep(MIN_PUSH_INTERVAL_S)
            with suppress(TimeoutError):
                await asyncio.wait_for(change_event.wait(), HEARTBEAT_INTERVAL_S)

    def _encode_topic(self, topic: Topic, version: int) -> bytes:
        """Return the event for `topic`, encoding it only if the cached one is older than `version`."""
        cached_version, event = self._encoded_topics.get(topic, (0, b""))
        if cached_version < version:
            event = _encode_event(topic, self._store.read_topic(topic))
            self._encoded_topics[topic] = version, event
        return event


def _encode_event(name: str, content: object) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (name.encode(), msgspec.json.encode(content))
