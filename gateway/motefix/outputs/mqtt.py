"""The daemon's messages on their MQTT topics."""

import math
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from urllib.parse import unquote

import msgspec
from msgspec.structs import replace
from paho.mqtt.client import MQTTMessage

from motefix import limits
from motefix.clock import SYSTEM_CLOCK, Clock
from motefix.messages import EmitterEvent, Emitters, Fix, Health, Message, TagStatus, ZoneEvent
from motefix.outputs.homeassistant import BIRTH_TOPIC, HomeAssistantDiscovery
from motefix.outputs.outbox import Outbox
from motefix.outputs.throttle import FixThrottle
from motefix.outputs.topics import SiteTopics
from motefix.presence_state import SavedTag
from motefix.site.mqtt import Mqtt
from motefix.transport.mqtt import MqttConnection
from motefix.transport.topics import encode_topic_level, format_site_topic

MIN_GRACE_PERIOD_S = 4.0

_encode_json = msgspec.json.Encoder().encode


class MqttOutput:
    """Keeps the broker's retained topics equal to the daemon's state, without blocking.

    After connecting, it reads back what an earlier run left retained, and clears every topic that has not been
    published again within `grace_period_s`.
    """

    def __init__(self, site_name: str, config: Mqtt, grace_period_s: float = 0.0, clock: Clock = SYSTEM_CLOCK) -> None:
        self._topics, self._config, self._clock = SiteTopics(format_site_topic(site_name)), config, clock
        self.connection = MqttConnection(config, f"motefix-{encode_topic_level(site_name)}", self._topics.status, clock)
        self.outbox = Outbox(self.connection, self._topics.prefix)
        self._throttle = FixThrottle(config.dead_band, config.min_interval, config.heartbeat)
        self._restored_tag_topics: set[str] = set()
        """Retained by an earlier run, and valid until the engine reports on the tag."""
        self._grace_period_s, self._cleanup_at = max(grace_period_s, MIN_GRACE_PERIOD_S), math.inf
        self._stale_retained_topics: deque[str] = deque(maxlen=100 * limits.MAX_TAGS)
        self._readback_filters: list[str] = []
        self._session_count = 0
        self._last_health: Health | None = None
        self._home_assistant: HomeAssistantDiscovery | None = None
        if config.home_assistant:
            self._home_assistant = HomeAssistantDiscovery(site_name, self._topics, self.outbox)
            self.connection.subscribe(BIRTH_TOPIC, self._home_assistant.handle_birth_message)

    def start(self) -> None:
        self.connection.start()

    def restore_tags(self, tags: Iterable[SavedTag], listed_tags: Mapping[str, str | None]) -> None:
        """Restore the `tags` with which an engine starts. `listed_tags` maps each id in the site file to its name."""
        self._restored_tag_topics = set()
        if self._home_assistant:
            self._home_assistant.reset(listed_tags)
        for tag in tags:
            if not tag.lost_reason:
                subtopics = ("position", "status", *(["place"] if self._home_assistant else []))
                self._restored_tag_topics.update(self._topics.format_tag_topic(tag.id, each) for each in subtopics)
            if self._home_assistant:
                self._home_assistant.restore_tag(tag)

    def remove_tags(self, tag_ids: Iterable[str]) -> None:
        """Clear all topics of tags that the engine no longer knows."""
        for tag_id in tag_ids:
            self._throttle.remove_tag(tag_id)
            for subtopic in ("position", "status"):
                topic = self._topics.format_tag_topic(tag_id, subtopic)
                self._restored_tag_topics.discard(topic)
                self.outbox.clear_retained(topic)
            if self._home_assistant:
                self._home_assistant.remove_tag(tag_id)

    def publish(self, messages: Sequence[Message]) -> None:
        for message in messages:
            self._enqueue_message(message)
            if self._home_assistant:
                self._home_assistant.update_entities(message)
        self.poll()

    def publish_stall(self, problem: str) -> None:
        """Retain the last `health` with `ok` false and `problem` first. It skips the outbox, so is thread-safe."""
        if health := self._last_health:
            health = replace(health, t=round(self._clock.time(), 3), ok=False, problems=[problem, *health.problems])
            self.connection.client.publish(self._topics.format_message_topic(health), _encode_json(health), retain=True)

    def poll(self) -> None:
        """React to reconnections and timeouts, and send what is queued. Call it several times a second."""
        now = self._clock.monotonic()
        if self._session_count != self.connection.session_count:
            self._session_count = self.connection.session_count
            self._start_readback(now)
        if now >= self._cleanup_at and self.connection.is_connected:
            self._clear_stale_topics()
        if self._home_assistant:
            self._home_assistant.poll()
        self.outbox.flush()

    def reconfigure(self, successor: MqttOutput | None) -> MqttOutput | None:
        """Apply the settings of `successor`, and return the output to use: this one, if its connection still fits."""
        for topic in [topic for topic in self.outbox.retained if not self._is_kept_on_reload(topic)]:
            del self.outbox.retained[topic]
            self._stale_retained_topics.append(topic)  # cleared unless the new engine publishes it too
        if successor and successor._get_connection_settings() == self._get_connection_settings():
            self._throttle, self._grace_period_s = successor._throttle, successor._grace_period_s
            self._cleanup_at = self._clock.monotonic() + self._grace_period_s
            self.connection.load_password()
            return self
        if successor and successor._topics == self._topics:
            successor.outbox.retained = dict(self.outbox.retained)
            successor._stale_retained_topics += self._stale_retained_topics
        if not successor or (successor._topics, successor._config.address) != (self._topics, self._config.address):
            for topic in [*self.outbox.retained, *self._stale_retained_topics]:
                self.outbox.clear_retained(topic)
        self.close()
        if successor:
            successor.outbox.event_queue = self.outbox.event_queue
            successor.start()
        return successor

    def close(self) -> None:
        self.outbox.flush(force=True)
        self.connection.close()
        self.outbox.event_queue.detach_client()

    def _get_connection_settings(self) -> object:
        settings = self._config.model_dump(exclude={"dead_band", "min_interval", "heartbeat"})
        return self._topics, settings, self.connection.certificates

    def _is_kept_on_reload(self, topic: str) -> bool:
        """Return whether a retained topic stays valid: health, and each tag's position and status."""
        match topic.removeprefix(f"{self._topics.prefix}/").split("/"):
            case ["health"] | ["tags", _, "position" | "status"]:
                return True
        return False

    def _enqueue_message(self, message: Message) -> None:
        """Queue the message on its topic as retained state, an event or a transient, according to its type."""
        topic = self._topics.format_message_topic(message)
        match message:
            case Fix():
                if self._throttle.accept_fix(message) or not self.outbox.retained.get(topic):
                    self.outbox.set_retained(topic, _encode_json(message))
            case ZoneEvent() | EmitterEvent():
                self.outbox.enqueue_event(topic, _encode_json(message))
            case Emitters():
                self.outbox.send_transient(topic, _encode_json(message))
            case TagStatus():
                self.outbox.set_retained(topic, _encode_json(message))
                if message.state == "lost":
                    self._clear_position(message.id)
            case Health():
                self._last_health = message
                self.outbox.set_retained(topic, _encode_json(message))
            case _:
                self.outbox.set_retained(topic, _encode_json(message))

    def _clear_position(self, tag_id: str) -> None:
        self._throttle.remove_tag(tag_id)
        # An empty retained payload, and not `clear_retained`, so that the deletion is repeated after a reconnection.
        self.outbox.set_retained(self._topics.format_tag_topic(tag_id, "position"), b"")

    def _start_readback(self, now: float) -> None:
        """Subscribe to the site's retained topics, to find those that an earlier run left."""
        self._cleanup_at = now + self._grace_period_s
        self._readback_filters = [f"{self._topics.prefix}/{levels}" for levels in ("tags/+/+", "anchors/+", "zones/+")]
        if self._home_assistant:
            self._readback_filters.append(self._home_assistant.discovery_filter)
        for topic_filter in self._readback_filters:
            self.connection.subscribe(topic_filter, self._handle_readback)

    def _handle_readback(self, message: MQTTMessage) -> None:
        """Note a topic that the broker retained, as a candidate for clearing."""
        if message.retain:
            self._stale_retained_topics.append(message.topic)

    def _clear_stale_topics(self) -> None:
        """Clear the retained topics that this run has not published. A tag whose position is cleared becomes lost."""
        while self._readback_filters:
            self.connection.unsubscribe(self._readback_filters.pop())
        while self._stale_retained_topics:
            topic = self._stale_retained_topics.popleft()
            if topic in self.outbox.retained or topic in self._restored_tag_topics:
                continue
            self.outbox.clear_retained(topic)
            match topic.removeprefix(f"{self._topics.prefix}/").split("/"):
                case ["tags", level, "position"]:
                    tag_id = unquote(level)
                    if self._topics.format_tag_topic(tag_id, "status") not in self.outbox.retained:
                        status = TagStatus(tag_id, self._clock.time(), "lost", "not heard since the daemon started")
                        self.outbox.set_retained(self._topics.format_message_topic(status), _encode_json(status))
