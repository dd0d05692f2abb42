"""The MQTT topic of each message."""

from dataclasses import dataclass

from motefix.messages import AnchorReport, EmitterEvent, Emitters, Fix, Health, Message, Occupancy, TagStatus, ZoneEvent
from motefix.transport.topics import encode_topic_level


@dataclass(frozen=True)
class SiteTopics:
    """The topics under one site's prefix, such as `motefix/lab`."""

    prefix: str

    @property
    def status(self) -> str:
        return f"{self.prefix}/status"

    def format_tag_topic(self, tag_id: str, subtopic: str) -> str:
        return f"{self.prefix}/tags/{encode_topic_level(tag_id)}/{subtopic}"

    def format_message_topic(self, message: Message) -> str:
        """Return the topic on which `message` is published."""
        match message:
            case Fix():
                return self.format_tag_topic(message.id, "position")
            case TagStatus():
                return self.format_tag_topic(message.id, "status")
            case AnchorReport():
                return f"{self.prefix}/anchors/{encode_topic_level(message.id)}"
            case Occupancy():
                return f"{self.prefix}/zones/{encode_topic_level(message.zone)}"
            case ZoneEvent():
                return f"{self.prefix}/events"
            case Emitters():
                return f"{self.prefix}/emitters"
            case EmitterEvent():
                return f"{self.prefix}/emitters/events"
            case Health():
                return f"{self.prefix}/health"
