"""Request handlers for `/api/`, `/healthz` and `/metrics`."""

import math
from contextlib import suppress
from functools import lru_cache, partial

import msgspec
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST

from motefix import limits
from motefix.solvers.base import SolverConfig
from motefix.web import monitoring
from motefix.web.coverage import FloorCoverage
from motefix.web.details import describe_anchor_links, describe_tag
from motefix.web.snapshot_store import SnapshotStore
from motefix.web.worker import ThrottledWorker

MAX_CACHED_FLOORS = 2
"""A FloorCoverage holds a cell-by-anchor matrix, so only those of the most recently viewed floors are kept."""


class CoverageCache:
    """Memoizes the radio maps and expected-error maps of one calibration."""

    def __init__(self, solver_config: SolverConfig) -> None:
        self.solver_config = solver_config
        get_coverage = lru_cache(MAX_CACHED_FLOORS)(partial(FloorCoverage, solver_config))
        self._get_coverage = get_coverage
        self.get_expected_error = lru_cache(limits.MAX_FLOORS)(
            lambda floor, excluded_anchors: get_coverage(floor).compute_expected_error(excluded_anchors)
        )

    def describe_anchor(self, anchor_index: int, floor: int) -> dict[str, object]:
        """Return an anchor's links, and its radio map on `floor`."""
        radio_map = self._get_coverage(floor).render_radio_map(anchor_index)
        return describe_anchor_links(self.solver_config.calibration, anchor_index) | {"map": radio_map}


class ApiHandlers:
    """The read-only endpoints. Expensive responses are computed by a worker with a limited CPU share."""

    def __init__(self, store: SnapshotStore) -> None:
        self._store = store
        self._coverage_cache: CoverageCache | None = None
        self._worker = ThrottledWorker()

    async def get_health(self, request: web.Request) -> web.Response:
        """Respond with 200 while the daemon is healthy and 503 otherwise, listing its problems."""
        is_healthy, problems = monitoring.assess_health(self._store)
        return make_json_response({"ok": is_healthy, "problems": problems}, 200 if is_healthy else 503)

    async def get_metrics(self, request: web.Request) -> web.Response:
        """Respond with the metrics in Prometheus' text format."""
        return web.Response(body=monitoring.render_metrics(self._store), headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def get_tag(self, request: web.Request) -> web.Response:
        """Respond with the RSSI per anchor and the probability surface of the tag `?id=`."""
        snapshot, key = self._store.snapshot, self._store.resolve_id(request.query.get("id", ""))
        if not snapshot or key not in snapshot.tags:
            raise web.HTTPNotFound(text="No tag with this id is being tracked.\n")
        return make_json_response(await self._worker.run(partial(describe_tag, snapshot, key)))

    async def get_anchor(self, request: web.Request) -> web.Response:
        """Respond with the links of the anchor `?id=`, and its radio map on `?floor=`."""
        anchor_ids, anchor_id = self._store.site.anchor_ids, request.query.get("id")
        if anchor_id not in anchor_ids:
            raise web.HTTPNotFound(text="There is no such anchor.\n")
        coverage = self._get_coverage_cache()
        job = partial(coverage.describe_anchor, anchor_ids.index(anchor_id), self._parse_floor(request))
        return make_json_response(await self._worker.run(job))

    async def get_expected_error(self, request: web.Request) -> web.Response:
        """Respond with the expected-error map of `?floor=`, and the best position for another anchor."""
        excluded_ids = {*self._store.ignored_anchor_ids, *self._store.list_silent_anchors()}
        anchor_ids = self._store.site.anchor_ids
        excluded = tuple(index for index, anchor_id in enumerate(anchor_ids) if anchor_id in excluded_ids)
        job = partial(self._get_coverage_cache().get_expected_error, self._parse_floor(request), excluded)
        return make_json_response(await self._worker.run(job))

    async def get_readings(self, request: web.Request) -> web.Response:
        """Respond with the decoded readings after the cursor `?after=`, for `motefix setup`."""
        cursor, store = int(parse_number(request, "after")), self._store
        return make_json_response(store.readings_tap.read_after(cursor, store.site.config.site.name, store.health))

    async def close(self, app: web.Application) -> None:
        """Stop the worker and release the cache."""
        self._worker.close()
        self._coverage_cache = None

    def _parse_floor(self, request: web.Request) -> int:
        for floor in self._store.site.area.floors:
            if str(floor) == request.query.get("floor"):
                return floor
        raise web.HTTPNotFound(text="There is no such floor.\n")

    def _get_coverage_cache(self) -> CoverageCache:
        """Return the cache for the current calibration, replacing that of an earlier one."""
        snapshot = self._store.snapshot
        if not snapshot:
            raise web.HTTPServiceUnavailable(text="There is no calibration yet.\n")
        if not self._coverage_cache or self._coverage_cache.solver_config is not snapshot.solver.config:
            self._coverage_cache = CoverageCache(snapshot.solver.config)
        return self._coverage_cache


def parse_number(request: web.Request, name: str) -> float:
    """Return a query parameter as a finite number, or raise HTTPBadRequest."""
    with suppress(ValueError):
        number = float(request.query.get(name, ""))
        if math.isfinite(number):
            return number
    raise web.HTTPBadRequest(text=f"The parameter {name} must be a number.\n")


def make_json_response(content: object, status: int = 200) -> web.Response:
    """Encode `content` with msgspec, which handles structs and writes bytes as base64."""
    return web.Response(body=msgspec.json.encode(content), status=status, content_type="application/json")
