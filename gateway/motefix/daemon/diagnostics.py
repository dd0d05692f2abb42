"""`motefix check`: validates the site, samples each sink and probes the broker."""

import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from motefix.daemon.config import build_daemon_config
from motefix.daemon.sink_manager import SILENT_SINK_PROBLEM
from motefix.decoding.decoder import Chunk, StreamDecoder
from motefix.ids import format_ids
from motefix.inputs.id_audit import IdAudit
from motefix.readings import NO_SENDER, Readings
from motefix.site.model import Site
from motefix.site.mqtt import Mqtt
from motefix.site.schema import SiteFile
from motefix.site.sinks import Sink
from motefix.transport.mqtt import probe_broker
from motefix.transport.port_errors import PortError
from motefix.transport.ports import open_port
from motefix_protocol.messages import Hello
from motefix_protocol.packets import BROADCAST

READ_INTERVAL_S = 0.05


class Finding(NamedTuple):
    level: Literal["ok", "note", "problem"]
    subject: str
    text: str


def run_diagnostics(config: SiteFile, site: Site | None, gateway: str | None, duration_s: float) -> Iterator[Finding]:
    """Check the sinks attached to `gateway` for `duration_s`. `site` is None on a forwarder, which has no tables."""
    if site:
        if config.sinks:
            build_daemon_config(site)
        yield from _check_tables(site)
    if sinks := [sink for sink in config.sinks if sink.gateway == gateway]:
        sampler = _SinkSampler(sinks)
        readings = sampler.collect_readings(duration_s)
        yield from sampler.report_findings(duration_s)
        if site and len(readings):
            yield from _check_ids(site, readings, sampled_all_sinks=len(sinks) == len(config.sinks))
    elif gateway or not config.sinks:
        yield Finding("problem", "sinks", f"none to listen to: add [[sinks]]{f' with {gateway = }' if gateway else ''}")
    yield _check_broker(config.mqtt)


class _SinkSampler:
    """Reads all sinks concurrently into one decoder."""

    def __init__(self, sinks: Sequence[Sink]) -> None:
        self._sinks, self._decoder, self._lock = sinks, StreamDecoder(sinks), threading.Lock()
        self._port_errors: dict[int, str] = {}
        self._readings: list[Readings] = []

    def collect_readings(self, duration_s: float) -> Readings:
        with ThreadPoolExecutor(len(self._sinks)) as executor:
            list(executor.map(partial(self._sample_sink, duration_s=duration_s), range(len(self._sinks))))
        return Readings.concatenate([*self._readings, self._decoder.take_readings()])

    def report_findings(self, duration_s: float) -> Iterator[Finding]:
        """Yield each sink's traffic and problems, and any address conflict between motes."""
        for index, (sink, counters) in enumerate(zip(self._sinks, self._decoder.counters, strict=True)):
            subject = f"sink {sink.url}"
            problems = (
                [self._port_errors[index]]
                if index in self._port_errors
                else self._decoder.list_problems(index, is_final=True)
            )
            traffic = f"{counters.frames} frames or lines, {counters.crc_errors} damaged, in {duration_s:g} s"
            if counters.readings:
                yield Finding("ok", subject, f"{counters.readings} readings from {traffic}")
            elif index in self._decoder.firmware_sinks:
                yield Finding("note", subject, f"motefix firmware, but no new reading: {traffic}")
            elif not problems:
                problems = [f"no reading: {counters.bytes} bytes, {traffic}" if counters.bytes else SILENT_SINK_PROBLEM]
            yield from (Finding("problem", subject, problem) for problem in problems)
        if addresses := [str(address) for address, mote in self._decoder.motes.items() if mote.address_clash]:
            yield Finding("problem", "motes", f"two motes share an address; change one: {format_ids(addresses)}")

    def _sample_sink(self, sink_index: int, duration_s: float) -> None:
        """Decode one sink's bytes for `duration_s`, and send one Hello if it runs motefix firmware."""
        try:
            with closing(open_port(self._sinks[sink_index])) as port:
                deadline, has_sent_hello = time.monotonic() + duration_s, False
                while time.monotonic() < deadline:
                    data = port.read()
                    if not data:
                        continue
                    with self._lock:
                        reply = self._decoder.feed(Chunk(sink_index, time.time(), data))
                        self._readings.append(self._decoder.take_readings())
                        if not has_sent_hello and sink_index in self._decoder.firmware_sinks:
                            has_sent_hello = True
                            reply += self._decoder.encode_command(
                                sink_index, BROADCAST, Hello.AM_TYPE, Hello().encode()
                            )
                    if reply:
                        port.write(reply)
                    time.sleep(READ_INTERVAL_S)
        except PortError as error:
            self._port_errors[sink_index] = str(error)


def _check_broker(config: Mqtt | None) -> Finding:
    if not config:
        return Finding("note", "broker", "no [mqtt] table, so nothing will be published")
    subject = "broker {}:{}".format(*config.address)
    if problem := probe_broker(config):
        return Finding("problem", subject, problem)
    return Finding("ok", subject, "accepts the connection")


def _check_tables(site: Site) -> Iterator[Finding]:
    """Report the number of anchors and survey points, and check the sinks' nodes against the anchors."""
    points = site.reference_points
    resolve_id = site.engine_config.id_resolver.resolve
    survey_point_count = points.point_count - points.anchor_count
    yield Finding("ok", "site", f"{points.anchor_count} anchors, {survey_point_count} survey points")
    anchor_keys = set(map(resolve_id, site.anchor_ids))
    nodes = [sink.node for sink in site.config.sinks if sink.node]
    if unknown_nodes := [node for node in nodes if resolve_id(node) not in anchor_keys]:
        yield Finding("problem", "site", f"a sink's node is not in the anchors table: {format_ids(unknown_nodes)}")


def _check_ids(site: Site, readings: Readings, sampled_all_sinks: bool) -> Iterator[Finding]:
    """Compare the ids in `readings` with those that the site lists."""
    resolve_id = site.engine_config.id_resolver.resolve
    keys, points = [resolve_id(node_id) for node_id in readings.ids], site.reference_points
    anchor_keys = set(map(resolve_id, site.anchor_ids))
    heard_keys = {keys[index] for index in np.union1d(readings.tx, readings.rx) if index != NO_SENDER}
    listed_keys = {*map(resolve_id, points.ids), *(resolve_id(tag.id) for tag in site.config.tags)}
    if not heard_keys & anchor_keys:
        yield Finding("problem", "anchors", f"none of the ids heard is in the anchors table: {format_ids(heard_keys)}")
        return
    audit = IdAudit(site.engine_config)
    audit.add_readings(readings)
    if alias_problem := audit.describe_alias_problem():
        yield Finding("problem", "anchors", alias_problem)
    if unlisted_keys := heard_keys - listed_keys:
        treatment = "ignored" if site.config.locate.only_listed_tags else "treated as tags"
        yield Finding("note", "ids", f"heard but not listed, so {treatment}: {format_ids(unlisted_keys)}")
    if sampled_all_sinks and (unheard_keys := anchor_keys - heard_keys):
        advice = "check their power, channel and ids, or listen longer with --seconds"
        yield Finding("note", "anchors", f"listed but not heard: {format_ids(unheard_keys)}; {advice}")
    links = {(keys[tx], keys[rx]) for tx, rx in zip(readings.tx, readings.rx, strict=True) if tx != NO_SENDER}
    has_anchor_link = any(tx in anchor_keys and rx in anchor_keys for tx, rx in links)
    if not has_anchor_link and points.point_count == points.anchor_count:
        yield Finding("note", "anchors", "none heard another, so only the tags calibrate the site; a survey helps")
