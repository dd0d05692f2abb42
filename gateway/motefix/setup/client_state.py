"""The JSON that the editor's page polls."""

import time

from motefix.ids import normalize_id
from motefix.motes import discovery
from motefix.setup.session import SetupSession
from motefix.setup.survey import suggest_survey_point


def describe_session(session: SetupSession, known_revision: str, known_analysis: str, floor: int) -> dict[str, object]:
    """Return the session's state. The draft and the analysis are omitted if the client has their current versions."""
    history, source = session.history, session.source
    session.mark_floor_viewed(floor)
    state: dict[str, object] = {
        "site_path": str(session.files.site_path),
        "revision": history.revision,
        "analysis_version": session.analysis_version,
        "can_undo": bool(history.undo_stack),
        "can_redo": bool(history.redo_stack),
        "is_saved": session.saved_draft == session.draft,
        "is_daemon_running": source.is_daemon_running,
        "source_problem": source.problem,
        "sink_health": source.sink_health,
        "serial_ports": [*ports for ports in discovery.find_serial_ports()],
        "nodes": _describe_nodes(session),
        "visit": _describe_visit(session),
        "visit_problem": session.visit_problem,
    }
    if known_revision != str(history.revision):
        state["draft"] = session.draft
        state["suggested_point"] = suggest_survey_point(session.draft, floor)
    if known_analysis != str(session.analysis_version):
        state["analysis"] = session.analysis
    return state


def _describe_nodes(session: SetupSession) -> list[dict[str, object]]:
    """List the radios that are being heard, each under the draft's spelling of its id if the draft has it."""
    draft, candidates, now = session.draft, session.list_anchor_candidates(), time.time()
    display_ids = {normalize_id(tag.id): tag.id for tag in draft.tags}
    display_ids |= {normalize_id(anchor.id): anchor.id for anchor in draft.anchors}
    return [
        {"id": display_ids.get(key, node.id), "age_s": now - node.last_seen, "is_anchor_candidate": key in candidates}
        for key, node in session.window.nodes.items()
    ]


def _describe_visit(session: SetupSession) -> dict[str, object] | None:
    """Return the countdown of the visit in progress and its reading count for each anchor, or None without one."""
    visit = session.visit
    if not visit:
        return None
    duration_s = visit.end - visit.start
    counts = {anchor.id: visit.counts_by_node.get(normalize_id(anchor.id), 0) for anchor in session.draft.anchors}
    return {
        "point": visit.point,
        "duration_s": duration_s,
        "remaining_s": min(max(visit.end - time.time(), 0), duration_s),
        "counts": [(anchor_id, count) for anchor_id, count in counts.items() if count],
    }
