"""Request handlers for playback, which read the history store."""

import math
from collections.abc import Callable, Iterable
from functools import partial

from aiohttp import web

from motefix.messages import Fix
from motefix.site.model import Site
from motefix.storage.database import StoreError
from motefix.storage.history import History, NoHistoryError
from motefix.storage.history_codec import get_time
from motefix.storage.history_filter import PARAMETERS
from motefix.web.api import make_json_response, parse_number
from motefix.web.worker import ThrottledWorker

MAX_PERIOD_S = 8 * 86_400
MAX_PATH_POINTS = 10_000
MAX_CPU_SHARE = 0.1
"""Higher than for the maps, because playback requests several times a second."""

type PathSegment = list[tuple[float, float, float, int]]
"""The t, x, y and floor of consecutive fixes on one floor."""


class HistoryHandlers:
    """The endpoints under `/api/history/`. If the store cannot be read, they respond with the cause as `problem`."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._worker = ThrottledWorker(MAX_CPU_SHARE)

    async def get_positions(self, request: web.Request) -> web.Response:
        """Respond with each tag's fix in force at `?t=`."""
        return await self._run_query(partial(_query_positions, parse_number(request, "t")))

    async def get_track(self, request: web.Request) -> web.Response:
        """Respond with the path and the zone visits of the tag `?id=` between `?from=` and `?to=`."""
        tag_id, start, end = request.query.get("id"), parse_number(request, "from"), parse_number(request, "to")
        if not tag_id or not 0 <= end - start <= MAX_PERIOD_S:
            raise web.HTTPBadRequest(text=f"Give an id, and a period of at most {MAX_PERIOD_S} s.\n")
        return await self._run_query(partial(_query_track, tag_id, start, end))

    async def close(self, app: web.Application) -> None:
        """Stop the worker."""
        self._worker.close()

    async def _run_query(self, query: Callable[[History], object]) -> web.Response:
        """Run `query` in the worker thread, and respond with its result."""
        try:
            return make_json_response(await self._worker.run(lambda: query(History(self._site))))
        except NoHistoryError:
            return make_json_response({"problem": "No history has been stored for this site."})
        except StoreError as error:
            return make_json_response({"problem": f"The history cannot be read: {error}"})


def _query_positions(t: float, history: History) -> dict[str, object]:
    """Return the fixes at `t`. If there are none, also return when the history begins, to explain the empty map."""
    fixes = history.find_fixes_at(t)
    return {"t": t, "fixes": fixes, "range": None if fixes else history.get_time_range()}


def _query_track(tag_id: str, start: float, end: float, history: History) -> dict[str, object]:
    path = build_path(history.iter_fixes(start, end, [tag_id]), (end - start) / MAX_PATH_POINTS)
    return {"path": path, "visits": history.list_visits(start, end, [tag_id])}


def build_path(fixes: Iterable[Fix], min_interval_s: float) -> list[PathSegment]:
    """Subsample one tag's fixes to one per `min_interval_s`, and split them at floor changes and gaps."""
    segments: list[PathSegment] = []
    previous_time = kept_time = -math.inf
    has_gap = True
    for fix in fixes:
        t = get_time(fix)
        has_gap = has_gap or t - previous_time > 1.5 * PARAMETERS.heartbeat_s
        previous_time = t
        if t - kept_time < min_interval_s:
            continue
        if has_gap or fix.floor != segments[-1][-1][3]:
            segments.append([])
        segments[-1].append((t, fix.x, fix.y, fix.floor))
        kept_time, has_gap = t, False
    return segments
