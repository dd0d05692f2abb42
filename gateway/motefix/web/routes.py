"""The routing table of the live page. Every route is read-only."""

import structlog
from aiohttp import web
from aiohttp.typedefs import Handler

from motefix.web import auth
from motefix.web.api import ApiHandlers
from motefix.web.event_stream import EventStream
from motefix.web.files import build_plan_headers, create_file_handler, list_static_files
from motefix.web.history_api import HistoryHandlers
from motefix.web.snapshot_store import SnapshotStore

log = structlog.get_logger()


def create_app(store: SnapshotStore, password: str | None) -> web.Application:
    """Build the application, which requires `password` or, if that is None, a loopback host name."""
    access_control = auth.create_password_middleware(password) if password else auth.require_loopback_host
    app = web.Application(middlewares=[access_control, _log_exceptions])
    app.on_response_prepare.append(auth.add_security_headers)

    files_by_url = list_static_files()
    files_by_url["/"] = files_by_url["/index.html"]
    for index, plan in enumerate(store.site.config.web.plans):
        files_by_url[f"/plans/{index}"] = plan.image, build_plan_headers(plan.image)
    app.add_routes([web.get(url, create_file_handler(*file)) for url, file in files_by_url.items()])

    api = ApiHandlers(store)
    history = HistoryHandlers(store.site)
    app.on_cleanup.extend([api.close, history.close])
    app.add_routes(
        [
            web.get("/events", EventStream(store).serve_client, allow_head=False),
            web.get("/api/tag", api.get_tag),
            web.get("/api/anchor", api.get_anchor),
            web.get("/api/expected-error", api.get_expected_error),
            web.get("/api/history/positions", history.get_positions),
            web.get("/api/history/tag", history.get_track),
            web.get("/api/readings", api.get_readings),
            web.get("/healthz", api.get_health),
            web.get("/metrics", api.get_metrics),
        ]
    )
    return app


@web.middleware
async def _log_exceptions(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Log a handler's unexpected exception in one line, since aiohttp's own logger is disabled."""
    try:
        return await handler(request)
    except web.HTTPException:
        raise
    except Exception as error:
        log.warning("web request failed", path=request.path, error=repr(error))
        raise
