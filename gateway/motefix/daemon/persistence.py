"""Collects what each tick changes, and decides when to commit it to the store."""

import math
from concurrent.futures import Future
from dataclasses import dataclass, replace

import numpy as np

from motefix.clock import Clock
from motefix.daemon.store import StateStore
from motefix.engine.link_history import LinkAccumulator
from motefix.engine.observations import Observations
from motefix.engine.results import TickResult
from motefix.engine.scheduler import TickScheduler
from motefix.messages import TagStatus, ZoneEvent
from motefix.outputs.event_queue import EventQueue
from motefix.storage.daemon_state import EventQueueChange, ObservationCheckpoint, StateChanges
from motefix.storage.history_codec import HistoryMessage
from motefix.storage.history_filter import HistoryFilter


@dataclass(frozen=True)
class CommitParameters:
    """They trade what a kill can lose against the writes to an SD card."""

    event_delay_s: float = 0.3
    """From a zone event or status to its commit. The broker has usually acknowledged the event by then."""
    min_interval_s: float = 0.9
    survey_delay_s: float = 1.5
    fix_delay_s: float = 5.0
    tag_refresh_interval_s: float = 60.0
    """Between saves of the located tags' last positions."""
    checkpoint_interval_s: float = 900.0
    """Between saves of the noise floors, and of all link statistics if no refit causes one."""
    retry_interval_s: float = 10.0
    max_buffered_messages: int = 100_000
    """Of history, while a commit is blocked."""


PARAMETERS = CommitParameters()


class Persistence:
    """Keeps at most one commit in progress. After a failed one, it writes the complete state again."""

    def __init__(
        self,
        store: StateStore,
        scheduler: TickScheduler,
        event_queue: EventQueue | None,
        checkpoint: ObservationCheckpoint | None,
        keeps_history: bool,
        clock: Clock,
    ) -> None:
        """`checkpoint` holds the observations at the start of the run, or is None under a fixed calibration."""
        self.dropped_message_count = 0
        self._store, self._event_queue, self._clock = store, event_queue, clock
        self._engine, self._calibration_manager = scheduler.engine, scheduler.calibration_manager
        self._initial_checkpoint = checkpoint
        self._history_filter = HistoryFilter() if keeps_history else None
        self._history: list[HistoryMessage] = []
        self._changed_tag_ids: set[str] = set()
        self._survey_links: LinkAccumulator | None = None
        self._saved_event_range = range(0)
        self._saved_refit_count = 0
        self._needs_complete_state = True
        self._commit: tuple[Future[bool], int] | None = None
        """The commit in progress, and its number of history messages."""
        self._due_at = self._not_before = self._tags_refreshed_at = self._checkpoint_at = clock.monotonic()
        self._floors_saved_at = self._checkpoint_at

    def record_tick(self, result: TickResult) -> None:
        """Buffer the tick's history, and note the tags and survey links that it changed."""
        changed_ids = [message.id for message in result.messages if type(message) in (TagStatus, ZoneEvent)]  # type: ignore[union-attr]
        if changed_ids or result.removed_tag_ids:
            self._changed_tag_ids.update(changed_ids, result.removed_tag_ids)
            self._schedule_commit(PARAMETERS.event_delay_s)
        if self._history_filter and (messages := self._history_filter.select_messages(result.messages)):
            if len(self._history) < PARAMETERS.max_buffered_messages:
                self._history += messages
            else:
                self.dropped_message_count += len(messages)
            self._schedule_commit(PARAMETERS.fix_delay_s)
        links = result.link_updates
        is_survey_link = np.maximum(links.tx, links.rx) >= self._engine.config.points.anchor_count
        if self._initial_checkpoint and is_survey_link.any():
            self._survey_links = self._survey_links or LinkAccumulator()
            self._survey_links.add_links(links[is_survey_link])
            self._schedule_commit(PARAMETERS.survey_delay_s)

    def poll(self) -> None:
        """Start a commit if one is due and the previous one has finished."""
        now = self._clock.monotonic()
        if self._commit and not self._commit[0].done():
            return
        self._finish_commit()
        has_event_changes = self._event_queue is not None and self._event_queue.sequences != self._saved_event_range
        if has_event_changes or self._calibration_manager.refit_count != self._saved_refit_count:
            self._schedule_commit(PARAMETERS.event_delay_s)
        if now >= max(self._due_at, self._not_before):
            self._start_commit(is_final=False)

    def commit_final_state(self) -> None:
        """Submit everything that is not stored yet. Closing the store waits for it."""
        self._finish_commit()
        if self._history_filter:
            self._history += self._history_filter.take_skipped_fixes()
        self._start_commit(is_final=True)

    def _schedule_commit(self, delay_s: float) -> None:
        self._due_at = min(self._due_at, self._clock.monotonic() + delay_s)

    def _finish_commit(self) -> None:
        """Wait for the commit in progress. If it failed, count its history as dropped and schedule a retry."""
        if self._commit and not self._commit[0].result():
            self.dropped_message_count += self._commit[1]
            self._needs_complete_state = True
            self._due_at = self._not_before = self._clock.monotonic() + PARAMETERS.retry_interval_s
        self._commit = None

    def _start_commit(self, is_final: bool) -> None:
        """Submit the buffered history and all changes of tags, events and links as one transaction."""
        now = self._clock.monotonic()
        changes = StateChanges(self._needs_complete_state, history=self._history)
        self._collect_tags(changes, is_final or now - self._tags_refreshed_at >= PARAMETERS.tag_refresh_interval_s)
        self._collect_events(changes)
        self._collect_links(changes, is_final or now - self._checkpoint_at >= PARAMETERS.checkpoint_interval_s)
        if is_final or changes.is_complete or now - self._floors_saved_at >= PARAMETERS.checkpoint_interval_s:
            changes.noise_floors, self._floors_saved_at = self._engine.emitter_detector.export_floors(), now
        self._commit = self._store.submit_changes(changes), len(changes.history)
        self._history, self._needs_complete_state = [], False
        self._due_at, self._not_before = now + PARAMETERS.tag_refresh_interval_s, now + PARAMETERS.min_interval_s

    def _collect_tags(self, changes: StateChanges, refreshes_positions: bool) -> None:
        """Add the changed tags, or all tags if the state is to be complete."""
        presence, resolve_id = self._engine.presence, self._engine.config.id_resolver.resolve
        if changes.is_complete:
            changes.tags = {tag.id: tag for tag in presence.export_tags().tags}
            changes.zone_checksums = presence.zone_checksums
        if refreshes_positions:
            self._tags_refreshed_at = self._clock.monotonic()
            self._changed_tag_ids.update(tag.display_id for tag in self._engine.take_snapshot().tags.values())
        for tag_id in self._changed_tag_ids:
            tag = presence.describe_tag(resolve_id(tag_id))
            changes.tags[tag_id] = tag if tag and tag.id == tag_id else None
        self._changed_tag_ids = set()

    def _collect_events(self, changes: StateChanges) -> None:
        """Add the events that the broker has not acknowledged and the store does not have."""
        if self._event_queue is not None:
            saved_until = -math.inf if changes.is_complete else self._saved_event_range.stop
            self._saved_event_range = self._event_queue.sequences
            changes.events = EventQueueChange(self._saved_event_range.start, self._event_queue.list_events(saved_until))

    def _collect_links(self, changes: StateChanges, is_checkpoint_due: bool) -> None:
        """Add all link statistics after a refit or when due, and otherwise the survey links since the last commit."""
        manager, initial = self._calibration_manager, self._initial_checkpoint
        has_refit = manager.refit_count != self._saved_refit_count
        if initial and (changes.is_complete or is_checkpoint_due or has_refit):
            latest: Observations = replace(initial.latest, links=manager.merge_links())
            archive = initial.archive if changes.is_complete else None
            changes.checkpoint = ObservationCheckpoint(self._clock.time(), latest, archive)
            self._checkpoint_at = self._clock.monotonic()
        elif self._survey_links:
            changes.survey_links = self._survey_links.aggregate()
        self._survey_links, self._saved_refit_count = None, manager.refit_count
