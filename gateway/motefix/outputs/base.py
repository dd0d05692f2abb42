"""The interface of every destination of messages."""

from collections.abc import Sequence
from typing import Protocol

from motefix.messages import Message


class Output(Protocol):
    def publish(self, messages: Sequence[Message]) -> None:
        """Deliver one tick's messages, in order."""

    def close(self) -> None:
        """Deliver what is still buffered, and release the destination."""
