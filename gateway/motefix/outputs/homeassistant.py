"""Tags and zones as Home Assistant devices and entities, through MQTT discovery.

Every change of an entity's state adds a row to Home Assistant's database, so the entities read topics of their own,
which change far less often than the fixes.
"""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

import msgspec
from paho.mqtt.client import MQTTMessage

from motefix.messages import Fix, Message, Occupancy, TagStatus
from motefix.outputs.outbox import Outbox
from motefix.outputs.throttle import FixThrottle
from motefix.outputs.topics import SiteTopics
from motefix.presence_state import SavedTag
from motefix.transport.topics import encode_topic_level

BIRTH_TOPIC = "homeassistant/status"
TAG_SUBTOPICS = ("place", "room", "sensors")
MAX_TAG_DEVICES = 500
"""For tags that the site file does not list."""


class _Entity(NamedTuple):
    component: str
    key: str
    """The field of `_TagSensors` that it shows."""
    settings: Mapping[str, object]


_TAG_ENTITIES = (
    _Entity("binary_sensor", "presence", {"name": "Presence", "device_class": "presence"}),
    _Entity("sensor", "room", {"name": "Room", "icon": "mdi:map-marker"}),
    _Entity("binary_sensor", "moving", {"name": "Motion", "device_class": "moving"}),
    _Entity(
        "sensor",
        "battery_v",
        {
            "name": "Battery voltage",
            "device_class": "voltage",
            "unit_of_measurement": "V",
            "state_class": "measurement",
            "suggested_display_precision": 2,
            "entity_category": "diagnostic",
        },
    ),
    _Entity(
        "binary_sensor", "battery_low", {"name": "Battery", "device_class": "battery", "entity_category": "diagnostic"}
    ),
)
_ABSENT_ATTRIBUTES = b'{"place":"not_home","in_zones":[]}'
_BINARY_PAYLOADS = frozendict(payload_on="True", payload_off="False")
"""A template renders JSON's true, false and null as True, False and None. The last means unknown."""


class _TagSensors(msgspec.Struct):
    """The payload of `tags/<id>/sensors`."""

    presence: bool = False
    room: str | None = None
    moving: bool | None = None
    battery_v: float | None = None
    battery_low: bool | None = None


class HomeAssistantDiscovery:
    """Retains each entity's configuration, so that a later run can find and withdraw those that are gone."""

    def __init__(self, site_name: str, topics: SiteTopics, outbox: Outbox) -> None:
        self._site_name, self._topics, self._outbox = site_name, topics, outbox
        self._node_id = f"motefix_{_encode_identifier(site_name)}"
        self.discovery_filter = f"homeassistant/+/{self._node_id}/+/config"
        """Matches every configuration topic of this site."""
        self._has_restarted = False
        self.reset({})

    def reset(self, listed_tags: Mapping[str, str | None]) -> None:
        """Forget all tags. `listed_tags` maps each id in the site file to its name."""
        self._listed_tags = listed_tags
        self._sensors: dict[str, _TagSensors] = {}
        self._throttle = FixThrottle(dead_band_m=2.0, min_interval_s=300.0, heartbeat_s=math.inf)

    def handle_birth_message(self, message: MQTTMessage) -> None:
        """Note that Home Assistant has started, so that `poll` repeats discovery."""
        self._has_restarted |= message.payload == b"online"

    def poll(self) -> None:
        """Send all configurations and states again if Home Assistant has restarted."""
        if self._has_restarted:
            self._has_restarted = False
            self._outbox.resend_retained()

    def restore_tag(self, tag: SavedTag) -> None:
        """Announce a tag of an earlier run with its saved state."""
        if sensors := self._get_sensors(tag.id):
            sensors.presence, sensors.room = not tag.lost_reason, next(iter(tag.zones), None)
            sensors.battery_v, sensors.battery_low = tag.battery_v, tag.battery_low
            self._publish_sensors(tag.id, sensors)

    def update_entities(self, message: Message) -> None:
        """Announce and update the entities that `message` concerns, if any."""
        match message:
            case Fix():
                self._update_position(message)
            case TagStatus():
                self._update_status(message)
            case Occupancy():
                self._announce_zone(message)

    def _update_position(self, fix: Fix) -> None:
        """Publish the tag's sensors if they changed, and its throttled position."""
        sensors = self._get_sensors(fix.id)
        if not sensors:
            return
        if (sensors.presence, sensors.room, sensors.moving) != (True, fix.zone, fix.moving):
            sensors.presence, sensors.room, sensors.moving = True, fix.zone, fix.moving
            self._publish_sensors(fix.id, sensors)
        if self._throttle.accept_fix(fix):
            attributes = {
                "place": fix.zone or "home",
                "in_zones": ["zone.home"],
                "x": round(fix.x, 1),
                "y": round(fix.y, 1),
                "floor": fix.floor,
                "radius95": round(fix.radius95, 1),
            }
            self._retain_if_changed(self._topics.format_tag_topic(fix.id, "place"), msgspec.json.encode(attributes))

    def _update_status(self, status: TagStatus) -> None:
        """Publish the tag's battery, and its absence once it is lost."""
        sensors = self._get_sensors(status.id)
        if not sensors:
            return
        sensors.presence = status.state != "lost"
        sensors.battery_v, sensors.battery_low = status.battery_v, status.battery_low
        if status.state == "lost":
            sensors.room = sensors.moving = None
            self._throttle.remove_tag(status.id)
            self._retain_if_changed(self._topics.format_tag_topic(status.id, "place"), _ABSENT_ATTRIBUTES)
        self._publish_sensors(status.id, sensors)

    def _announce_zone(self, occupancy: Occupancy) -> None:
        """Announce the zone's count as a sensor of the site's device."""
        settings = {
            "name": f"{occupancy.zone} occupancy",
            "state_topic": self._topics.format_message_topic(occupancy),
            "value_template": _format_template("count"),
            "unit_of_measurement": "tags",
            "state_class": "measurement",
            "device": {"identifiers": [self._node_id], "name": self._site_name, "manufacturer": "motefix"},
        }
        self._announce_entity("sensor", f"{_encode_identifier(occupancy.zone)}__occupancy", settings)

    def remove_tag(self, tag_id: str) -> None:
        """Withdraw the tag's entities."""
        if self._sensors.pop(tag_id, None):
            self._throttle.remove_tag(tag_id)
            for component, object_id, _ in self._list_tag_entities(tag_id):
                self._outbox.clear_retained(self._format_config_topic(component, object_id))
            for subtopic in TAG_SUBTOPICS:
                self._outbox.clear_retained(self._topics.format_tag_topic(tag_id, subtopic))

    def _get_sensors(self, tag_id: str) -> _TagSensors | None:
        """Return the tag's sensors, announcing its device first if it is new. None if there are too many devices."""
        if tag_id not in self._sensors:
            if tag_id not in self._listed_tags and len(self._sensors) >= MAX_TAG_DEVICES + len(self._listed_tags):
                self._outbox.drop_counts["fixes of tags past Home Assistant's share"] += 1
                return None
            self._sensors[tag_id] = _TagSensors()
            device = {
                "identifiers": [f"{self._node_id}__{_encode_identifier(tag_id)}"],
                "name": self._listed_tags.get(tag_id) or f"Tag {tag_id}",
                "manufacturer": "motefix",
            }
            for component, object_id, settings in self._list_tag_entities(tag_id):
                self._announce_entity(component, object_id, {**settings, "device": device})
        return self._sensors[tag_id]

    def _list_tag_entities(self, tag_id: str) -> list[tuple[str, str, Mapping[str, object]]]:
        """Return the component, object id and settings of each entity of a tag."""
        identifier = _encode_identifier(tag_id)
        place_topic, room_topic, sensors_topic = (self._topics.format_tag_topic(tag_id, each) for each in TAG_SUBTOPICS)
        # A tracker shows its raw payload as its state, whatever its template, so its topic is plain text.
        # From 2027.7 Home Assistant ignores `state_topic`, and derives home or not_home from the attribute `in_zones`.
        tracker = {
            "name": None,
            "state_topic": room_topic,
            "json_attributes_topic": place_topic,
            "source_type": "router",
        }
        entities: list[tuple[str, str, Mapping[str, object]]] = [("device_tracker", identifier, tracker)]
        for component, key, settings in _TAG_ENTITIES:
            source = {"state_topic": sensors_topic, "value_template": _format_template(key)}
            payloads = _BINARY_PAYLOADS if component == "binary_sensor" else {}
            entities.append((component, f"{identifier}__{key}", {**settings, **source, **payloads}))
        return entities

    def _announce_entity(self, component: str, object_id: str, settings: Mapping[str, object]) -> None:
        config = {
            **settings,
            "unique_id": f"{self._node_id}__{object_id}",
            "availability_topic": self._topics.status,
            "origin": {"name": "motefix"},
        }
        self._retain_if_changed(self._format_config_topic(component, object_id), msgspec.json.encode(config))

    def _format_config_topic(self, component: str, object_id: str) -> str:
        return f"homeassistant/{component}/{self._node_id}/{object_id}/config"

    def _publish_sensors(self, tag_id: str, sensors: _TagSensors) -> None:
        room = (sensors.room or "home") if sensors.presence else "not_home"
        self._retain_if_changed(self._topics.format_tag_topic(tag_id, "room"), room.encode())
        self._retain_if_changed(self._topics.format_tag_topic(tag_id, "sensors"), msgspec.json.encode(sensors))

    def _retain_if_changed(self, topic: str, payload: bytes) -> None:
        if self._outbox.retained.get(topic) != payload:
            self._outbox.set_retained(topic, payload)


def _format_template(key: str) -> str:
    """Return a template for one field of a JSON payload. It tolerates the empty payload that clears the topic."""
    return f"{{{{ value_json.{key} if value_json is defined else None }}}}"


def _encode_identifier(text: str) -> str:
    """Encode `text` injectively in the characters that discovery allows. The result never contains `__`."""
    return re.sub(r"[_.~]", lambda match: f"%{ord(match[0]):02X}", encode_topic_level(text)).replace("%", "_")
