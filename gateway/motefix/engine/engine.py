"""The engine: from one tick's readings to fixes, tag states, zone events and emitters."""

from collections import Counter

import numpy as np
from msgspec.structs import replace

from motefix import limits
from motefix.config import EngineConfig
from motefix.emitters.detector import EmitterDetector
from motefix.engine.anchor_reports import build_anchor_reports
from motefix.engine.calibrated_solver import CalibratedSolver
from motefix.engine.coverage import CoverageMonitor
from motefix.engine.fitting import reindex_links
from motefix.engine.fixes import UNLOCATED_REASON, build_fixes
from motefix.engine.presence import PresenceTracker
from motefix.engine.registry import NodeRegistry, TagIndex
from motefix.engine.results import EngineSnapshot, TickResult
from motefix.engine.tags import TagRecord
from motefix.engine.zones import ZoneClassifier
from motefix.messages import EnergyRequest, Message, MoteCommand, TagState
from motefix.presence_state import MoteTelemetry, SavedPresence
from motefix.readings import Readings
from motefix.solvers.base import TagMeasurements
from motefix.solvers.track_table import TrackTable
from motefix_calibration.arrays import FloatArray
from motefix_calibration.link_statistics import LinkStatistics

_LOCATED: tuple[TagState, str] = "located", ""
_UNLOCATED: tuple[TagState, str] = "stale", UNLOCATED_REASON
_SOLVER_FAILED: tuple[TagState, str] = "stale", "the solver failed"


class Engine:
    """A deterministic state machine: the same readings, times and calibrations give the same results."""

    def __init__(self, config: EngineConfig, solver: CalibratedSolver) -> None:
        self.config = config
        self.solver = solver
        self.max_tags_per_tick = limits.MAX_TAGS
        """The load-shedding limit. The tags that have waited longest for a fix are solved first."""
        self.fix_count = 0
        self.dropped: Counter[str] = Counter()
        """Counts of what was discarded. The keys are published in `health`."""
        self._run_id = object()
        self._registry = NodeRegistry(config, self.dropped)
        self._zone_classifier = ZoneClassifier(config.zones, config.points)
        self.emitter_detector = EmitterDetector(config, self.dropped)
        self._tags: dict[str, TagRecord] = {}
        self.presence = PresenceTracker(config, self._registry, self._tags)
        self._coverage = CoverageMonitor(config)
        self._tracks = TrackTable()
        self._anchor_report_times = np.full(config.points.anchor_count, -np.inf)
        self._threshold_dbm: FloatArray | None = None
        self._is_calibration_published = False

    @property
    def tag_count(self) -> int:
        """The number of located and stale tags."""
        return len(self._tags)

    @property
    def is_active(self) -> bool:
        """A tick without readings may produce messages or commands."""
        has_pending_output = self.presence.has_pending_output or not self._is_calibration_published
        return bool(self._tags) or self.emitter_detector.is_active or has_pending_output

    def set_calibration(self, solver: CalibratedSolver) -> None:
        """Use `solver` from the next tick. Tracks restart at the first fit to reference links."""
        if solver.is_site_calibrated and not self.solver.is_site_calibrated:
            self._tracks = TrackTable()
        self.solver = solver
        self._is_calibration_published = False

    def migrate_state(self, previous: Engine, t: float) -> None:
        """Take over the tags of `previous` after a reload at `t`. They keep their zones, and their tracks restart."""
        self.restore_tags(previous.presence.export_tags(), t)
        self.emitter_detector.migrate_state(previous.emitter_detector)

    def restore_tags(self, presence: SavedPresence, t: float) -> None:
        """Take over the tags that an earlier run saved, before the first tick after `t`."""
        self.presence.restore_tags(presence, t, self._zone_classifier)

    def apply_telemetry(self, telemetry: MoteTelemetry) -> None:
        """Use the motes' batteries and roles, and the sinks' activity, from the next tick."""
        self._coverage.has_sink_traffic = telemetry.has_sink_traffic
        self._tracks = self._tracks.remove(self.presence.apply_telemetry(telemetry))

    def run_tick(self, t: float, readings: Readings | None) -> TickResult:
        """Process the readings since the previous tick. `t` is monotonic: the caller removes steps of the clock."""
        messages = self.presence.begin_tick(t)
        if not self._is_calibration_published:
            messages += build_anchor_reports(self.solver.calibration)
            self._is_calibration_published = True
        reference_links = energy_samples = LinkStatistics.empty()
        if readings is not None:
            classified = self._registry.classify(readings)
            reference_links, energy_samples = classified.reference_links, classified.energy_samples
            self._threshold_dbm = classified.threshold_dbm
            self._coverage.record_links(reference_links)
            self._anchor_report_times = np.where(classified.reporting_anchors, t, self._anchor_report_times)
            keys, tag_links = self._admit_tags(t, classified.tags, classified.tag_links)
            messages += self._track_tags(t, keys, tag_links, classified.threshold_dbm)

        detection = self.emitter_detector.process_samples(t, energy_samples, self.solver.config)
        messages += detection.messages
        mote_commands: list[MoteCommand] = []
        if detection.requested_anchors:
            anchor_ids = [self.config.points.ids[index] for index in detection.requested_anchors]
            mote_commands.append(EnergyRequest(t, anchor_ids, detection.requested_channel))

        messages += self._expire_tags(t)
        presence_messages, removed_ids = self.presence.finish_tick(t, messages)
        messages += presence_messages
        return TickResult(t, messages, mote_commands, reference_links, self.take_snapshot(), removed_ids)

    def take_snapshot(self) -> EngineSnapshot:
        """Return an immutable view of the current state, which other threads may read."""
        return EngineSnapshot(
            self._run_id,
            self.solver,
            frozendict(self._tags),
            self._tracks,
            self._anchor_report_times,
            self.fix_count,
            frozendict(self.dropped),
            self._threshold_dbm,
        )

    def _admit_tags(self, t: float, tags: TagIndex, links: LinkStatistics) -> tuple[list[str], LinkStatistics]:
        """Mark the tags in `links` as heard. Return the keys of those to solve now, and their re-indexed links."""
        anchor_count, keys = self.config.points.anchor_count, list(tags.indices)
        is_heard = np.zeros(anchor_count + len(keys), bool)
        is_heard[links.tx] = is_heard[links.rx] = True
        admitted: list[int] = []
        for index in np.flatnonzero(is_heard[anchor_count:]).tolist():
            key = keys[index]
            if key in self._tags:
                self._tags[key] = replace(self._tags[key], last_heard=t)
            elif len(self._tags) < limits.MAX_TAGS:
                self._tags[key] = TagRecord(self._registry.identify_tag(key, tags.display_ids[index]), t, t)
            else:
                self.dropped["new tags with the table full"] += 1
                continue
            admitted.append(index)

        if len(admitted) > self.max_tags_per_tick:
            self.dropped["fixes shed under load"] += len(admitted) - self.max_tags_per_tick
            admitted.sort(key=lambda index: self._tags[keys[index]].last_solved)
            del admitted[self.max_tags_per_tick :]
        if len(admitted) < len(keys):
            new_index = np.concatenate([np.arange(anchor_count), np.full(len(keys), -1)])
            new_index[anchor_count + np.array(admitted, int)] = anchor_count + np.arange(len(admitted))
            links = reindex_links(links, new_index)
        return [keys[index] for index in admitted], links

    def _track_tags(
        self, t: float, keys: list[str], links: LinkStatistics, threshold_dbm: FloatArray | None
    ) -> list[Message]:
        """Advance the tracks of `keys`. Return each tag's fix and change of status, followed by the zone events."""
        if not keys:
            return []
        tags = [self._tags[key] for key in keys]
        identities = [tag.identity for tag in tags]
        live_anchors = t - self._anchor_report_times <= self.config.silence_timeout
        heights_m = np.array([identity.height for identity in identities])
        measurements = TagMeasurements(links, live_anchors, heights_m, threshold_dbm)
        elapsed_s = t - np.array([tag.last_solved for tag in tags])
        estimates, self._tracks = self._tracks.advance(self.solver.solver, keys, measurements, elapsed_s)
        zone_states = self._zone_classifier.update_states(t, [tag.zone_state for tag in tags], estimates)
        fixes = build_fixes(self.config, self.solver, t, identities, measurements, estimates, zone_states)
        self.presence.restore_stationary_since(keys, fixes)
        self.fix_count += len(tags)

        messages: list[Message] = []
        zone_events: list[Message] = []
        unlocated_status = _SOLVER_FAILED if self._tracks.solver_error else _UNLOCATED
        for key, tag, fix, zone_state, rssi_dbm in zip(
            keys, tags, fixes, zone_states, measurements.rssi_dbm, strict=True
        ):
            status = _LOCATED if fix else unlocated_status
            if fix:
                messages.append(fix)
            if zone_state is not tag.zone_state:
                zone_events += self.presence.list_zone_changes(tag, t, zone_state)
            # The row is copied, or a stale tag would keep the whole tick's matrix in memory.
            self._tags[key] = TagRecord(tag.identity, t, t, status, zone_state, rssi_dbm.copy(), fix or tag.last_fix)
            if status != tag.status:
                messages.append(self.presence.build_status(key, t, *status))
        return messages + zone_events

    def _expire_tags(self, t: float) -> list[Message]:
        """Mark silent tags as stale after `stale_after`, and remove them after `lost_after`."""
        config = self.config
        min_silence_s = min(config.stale_after, config.lost_after)
        silent_tags = [(key, tag) for key, tag in self._tags.items() if t - tag.last_heard >= min_silence_s]
        stale_status: tuple[TagState, str] = "stale", f"not heard for {config.stale_after:g} s"
        messages: list[Message] = []
        lost_keys = []
        for key, tag in silent_tags:
            if t - tag.last_heard >= config.lost_after:
                lost_keys.append(key)
                is_covered = self._coverage.is_tag_covered(t, tag, self._anchor_report_times)
                messages += self.presence.lose_tag(key, t, is_covered)
            elif tag.status != stale_status:
                self._tags[key] = replace(tag, status=stale_status)
                messages.append(self.presence.build_status(key, t, *stale_status))
        self._tracks = self._tracks.remove(lost_keys)
        return messages
