"""A replay's messages on MQTT."""

from collections.abc import Sequence

import msgspec

from motefix.errors import MotefixError
from motefix.messages import Message
from motefix.outputs.topics import SiteTopics
from motefix.site.mqtt import Mqtt
from motefix.transport.mqtt import RESPONSE_TIMEOUT_S, MqttConnection
from motefix.transport.topics import format_site_topic


class ReplayMqttOutput:
    """Publishes every message unretained under `motefix-replay/`, so that a replay cannot change the live state."""

    def __init__(self, site_name: str, config: Mqtt) -> None:
        self._topics = SiteTopics(format_site_topic(site_name, "motefix-replay"))
        self._connection = MqttConnection(config)
        self._connection.start()
        if problem := self._connection.wait_for_first_attempt():
            self.close()
            raise MotefixError(problem)

    def publish(self, messages: Sequence[Message]) -> None:
        """Block until every message is sent. Raises MotefixError if one is not."""
        results = [
            self._connection.client.publish(self._topics.format_message_topic(message), msgspec.json.encode(message))
            for message in messages
        ]
        try:
            if results:
                results[-1].wait_for_publish(RESPONSE_TIMEOUT_S)
            is_sent = all(result.is_published() for result in results)
        except RuntimeError:
            is_sent = False
        if not is_sent:
            raise MotefixError(self._connection.problem or "the broker stopped accepting messages")

    def close(self) -> None:
        self._connection.close()
