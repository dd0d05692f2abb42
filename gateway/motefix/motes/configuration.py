"""Reads and changes a network's settings through one sink, and collects the motes' confirmations."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from motefix.clock import SYSTEM_CLOCK, Clock
from motefix.errors import MotefixError
from motefix.transport.ports import Port
from motefix_protocol.compact_report import CompactReport
from motefix_protocol.control import SyncBeacon
from motefix_protocol.fields import MessageError
from motefix_protocol.link_layer import LinkCodec
from motefix_protocol.messages import (
    Beacon,
    Configure,
    Hello,
    LinkReport,
    NetworkState,
    Status,
    build_packet,
    decode_message,
)
from motefix_protocol.packets import Packet, parse_packet
from motefix_protocol.settings import Settings

COMMAND_INTERVAL_S = 1.0
"""Commands are sent one at a time, as a stock BaseStation requires."""
HELLO_TIMEOUT_S = 2.0
"""A sink with motefix's firmware answers a Hello within this time."""
DISCOVERY_S = 10.0
"""Within this time, link reports have named every active mote."""


class ConfigurationSession:
    """An exchange with the network behind one sink's `port`."""

    def __init__(self, port: Port, codec: LinkCodec, clock: Clock = SYSTEM_CLOCK) -> None:
        self.mote_settings: dict[int, Settings | None] = {}
        """The last settings that each discovered address has reported; None if it has reported none."""
        self._port, self._codec, self._clock = port, codec, clock
        self._has_motefix_sink = False

    def read_settings(self, timeout_s: float) -> Settings:
        """Return the network's current settings: those with the highest epoch that a mote reports."""
        for elapsed_s in self._exchange_messages([Hello()], timeout_s):
            reported = list(filter(None, self.mote_settings.values()))
            if reported and (self._has_motefix_sink or elapsed_s > HELLO_TIMEOUT_S):
                return max(reported, key=lambda settings: settings.epoch)
        raise MotefixError(f"no message from a mote with motefix's firmware within {timeout_s:g} s")

    def apply_changes(self, settings: Settings, changes: Mapping[str, Any]) -> Settings:
        """Return `settings` with the fields in `changes` replaced, and with the next epoch if any differs."""
        changed = replace(settings, **changes)
        if changed.channels != settings.channels and not self._has_motefix_sink:
            raise MotefixError("this sink is a stock BaseStation, which cannot follow the motes to other channels")
        return settings if changed == settings else replace(changed, epoch=(settings.epoch + 1) % 0x10000)

    def disseminate_settings(self, settings: Settings, timeout_s: float) -> Iterator[int]:
        """Send `settings`, and yield the address of each mote that confirms them, until all discovered motes have."""
        confirmed: set[int] = set()
        for elapsed_s in self._exchange_messages([Configure(settings), Hello()], timeout_s):
            current = {address for address, reported in self.mote_settings.items() if reported == settings}
            yield from sorted(current - confirmed)
            confirmed |= current
            if elapsed_s > DISCOVERY_S and confirmed == self.mote_settings.keys():
                return

    def _exchange_messages(self, commands: Sequence[Hello | Configure], timeout_s: float) -> Iterator[float]:
        """Send `commands` in rotation and process the sink's packets. Yield the elapsed seconds after each read."""
        rotation = itertools.cycle(commands)
        start, next_command_s = self._clock.monotonic(), 0.0
        while (elapsed_s := self._clock.monotonic() - start) < timeout_s:
            if elapsed_s >= next_command_s:
                next_command_s = elapsed_s + COMMAND_INTERVAL_S
                self._port.write(self._codec.encode_packet(build_packet(next(rotation))))
            if data := self._port.read():
                for packet in filter(None, map(parse_packet, self._codec.feed(data).packets)):
                    self._handle_packet(packet)
            yield elapsed_s

    def _handle_packet(self, packet: Packet) -> None:
        """Record the addresses and settings that `packet` reveals, and whether the sink has motefix's firmware."""
        try:
            message = decode_message(packet.am_type, packet.payload)
        except MessageError:
            return
        match message:
            case Status(header=header):
                self.mote_settings[header.origin] = message.settings
                self._has_motefix_sink |= message.depth == 0 and header.hop_count == 0
            case SyncBeacon(settings=settings) | Beacon(network=NetworkState(settings=settings)):
                self.mote_settings[packet.source] = settings
            case CompactReport(header=header, links=links) | LinkReport(header=header, links=links):
                for address in header.origin, *(link.sender for link in links):
                    self.mote_settings.setdefault(address, None)
