"""Messages on standard output, as JSON Lines or as text."""

import sys
from collections.abc import Sequence

import msgspec

from motefix.messages import EmitterEvent, Emitters, Fix, Message, TagStatus, ZoneEvent


class JsonLinesOutput:
    """Prints each message as one line of JSON."""

    def __init__(self) -> None:
        self._encoder = msgspec.json.Encoder()

    def publish(self, messages: Sequence[Message]) -> None:
        sys.stdout.buffer.write(self._encoder.encode_lines(messages))
        sys.stdout.buffer.flush()

    def close(self) -> None:
        """Do nothing, because `publish` flushes."""


class TextOutput:
    """Prints fixes, zone events, tag states and emitters as human-readable lines."""

    def publish(self, messages: Sequence[Message]) -> None:
        for line in filter(None, map(_format_message, messages)):
            print(line, flush=True)

    def close(self) -> None:
        """Do nothing, because `publish` flushes."""


def _format_message(message: Message) -> str | None:
    """Return one line, or None for a type of message that is not shown."""
    match message:
        case Fix():
            position = f"({message.x:5.1f}, {message.y:5.1f}) ± {message.radius95:.1f} m"
            flags = " ".join(message.flags)
            return f"tag {message.name or message.id}  {position}  {message.zone or ''} {flags}".rstrip()
        case ZoneEvent():
            return f"tag {message.id} {'entered' if message.event == 'enter' else 'left'} {message.zone}"
        case TagStatus() if message.reason:
            return f"tag {message.id} is {message.state}: {message.reason}"
        case EmitterEvent():
            return f"emitter {message.id} {message.event} at ({message.emitter.x:.1f}, {message.emitter.y:.1f})"
        case Emitters():
            positions = ", ".join(f"({each.x:.1f}, {each.y:.1f}) ± {each.radius95:.1f} m" for each in message.emitters)
            return f"emitters, from {message.anchors} anchors' samples: {positions or 'none'}"
    return None
