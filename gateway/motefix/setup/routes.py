"""The editor's HTTP interface. Every route lies under the secret token."""

import hmac
import io
import shlex
import socket
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path

import msgspec
import segno
from aiohttp import hdrs, web
from aiohttp.typedefs import Handler, Middleware

from motefix.errors import MotefixError
from motefix.setup.client_state import describe_session
from motefix.setup.draft import DraftChange
from motefix.setup.plan_images import MAX_UPLOAD_BYTES
from motefix.setup.session import SetupSession
from motefix.setup.site_files import FileConflictError
from motefix.setup.survey import VisitRequest
from motefix.web import auth
from motefix.web.api import make_json_response
from motefix.web.files import IMAGE_MEDIA_TYPES, build_plan_headers, create_file_handler, list_static_files
from motefix.web.server import format_url


def create_app(session: SetupSession, token: str, listen_host: IPv4Address | IPv6Address) -> web.Application:
    """Build the application. `listen_host` is the address that the server is bound to."""
    app = web.Application(
        middlewares=[_create_token_middleware(token), _report_errors], client_max_size=MAX_UPLOAD_BYTES
    )
    app.on_response_prepare.append(auth.add_security_headers)
    files_by_url = list_static_files() | list_static_files("setup")
    files_by_url["/"] = files_by_url["/setup/index.html"]
    app.add_routes([web.get(f"/{token}{url}", create_file_handler(*file)) for url, file in files_by_url.items()])

    handlers = _SetupHandlers(session, token, listen_host)
    prefix = f"/{token}/api"
    app.add_routes(
        [
            web.get(f"/{token}", handlers.redirect_to_directory),
            web.get(f"{prefix}/state", handlers.get_state),
            web.get(f"{prefix}/image", handlers.get_image),
            web.get(f"{prefix}/qr-code", handlers.get_qr_code),
            web.post(f"{prefix}/image", handlers.upload_image),
            web.post(f"{prefix}/changes", handlers.apply_changes),
            web.post(prefix + "/{action:undo|redo|reload|cancel-visit}", handlers.run_action),
            web.post(f"{prefix}/visit", handlers.start_visit),
            web.post(f"{prefix}/save", handlers.save_draft),
        ]
    )
    return app


class _SetupHandlers:
    def __init__(self, session: SetupSession, token: str, listen_host: IPv4Address | IPv6Address) -> None:
        self._session, self._token, self._listen_host = session, token, listen_host

    async def redirect_to_directory(self, request: web.Request) -> web.Response:
        """Append the slash that the page's relative URLs need."""
        raise web.HTTPFound(f"{request.path}/")

    async def get_state(self, request: web.Request) -> web.Response:
        """Respond with the session's state as seen from `?floor=`."""
        query = request.query
        floor = msgspec.convert(query.get("floor", "0"), int, strict=False)
        state = describe_session(self._session, query.get("revision", ""), query.get("analysis", ""), floor)
        return make_json_response(state | {"shared_url": self._format_shared_url(request)})

    async def get_image(self, request: web.Request) -> web.StreamResponse:
        """Respond with the uploaded or existing floor plan `?name=`."""
        images, image = self._session.files.images, request.query.get("name", "")
        if image not in images or Path(image).suffix.lower() not in IMAGE_MEDIA_TYPES:
            raise web.HTTPNotFound
        headers = build_plan_headers(Path(image))
        if image in images.uploads:
            return web.Response(body=images.uploads[image], headers=headers)
        return web.FileResponse(images.existing_paths[image], headers=headers)

    async def get_qr_code(self, request: web.Request) -> web.Response:
        """Respond with a PNG of the survey step's address, for a phone's camera."""
        url = self._format_shared_url(request)
        if not url:
            raise web.HTTPNotFound
        image = io.BytesIO()
        segno.make(f"{url}#survey").save(image, kind="png", scale=5)
        return web.Response(body=image.getvalue(), content_type="image/png")

    async def upload_image(self, request: web.Request) -> web.Response:
        """Store the body as an image, and respond with the name by which a draft refers to it."""
        image = self._session.files.images.add_upload(request.query.get("name", "upload"), await request.read())
        return make_json_response({"image": image})

    async def apply_changes(self, request: web.Request) -> web.Response:
        """Replace the sections of the draft that the body names."""
        self._session.apply_change(msgspec.json.decode(await request.read(), type=DraftChange))
        return make_json_response({})

    async def run_action(self, request: web.Request) -> web.Response:
        """Run one of the commands that have no parameters."""
        match request.match_info["action"]:
            case "undo":
                self._session.history.undo()
            case "redo":
                self._session.history.redo()
            case "reload":
                self._session.reload_files()
            case "cancel-visit":
                self._session.visit = None
        return make_json_response({})

    async def start_visit(self, request: web.Request) -> web.Response:
        """Start measuring the survey point in the body."""
        self._session.start_visit(msgspec.json.decode(await request.read(), type=VisitRequest))
        return make_json_response({})

    async def save_draft(self, request: web.Request) -> web.Response:
        """Save the draft, and respond with the files written and how to make the daemon use them."""
        file_names = [path.name for path in self._session.save()]
        if self._session.source.is_daemon_running:
            next_step = "Reload the daemon with: sudo systemctl reload motefix (or send it SIGHUP)"
        else:
            next_step = f"Start the daemon with: motefix run --site {shlex.quote(str(self._session.files.site_path))}"
        if self._session.files.saved_config.locate.calibration:
            next_step = f"If anchors changed, first renew locate.calibration with motefix calibrate.\n{next_step}"
        return make_json_response({"files": file_names, "next_step": next_step})

    def _format_shared_url(self, request: web.Request) -> str | None:
        """Return the editor's address for a phone, or None if only loopback is served."""
        if self._listen_host.is_loopback or not request.transport:
            return None
        address, port, *_ = request.transport.get_extra_info("sockname")
        return f"{format_shared_url(address, port)}{self._token}/"


def format_shared_url(local_address: str, port: int) -> str:
    """Return the base URL of the interface that a request arrived on or, for loopback, of this machine's mDNS name."""
    host = ip_address(local_address.removeprefix("::ffff:"))
    return (
        f"http://{socket.gethostname().partition('.')[0]}.local:{port}/" if host.is_loopback else format_url(host, port)
    )


def _create_token_middleware(token: str) -> Middleware:
    """Return a middleware that requires `token` as the first path segment, and rejects cross-origin writes."""

    @web.middleware
    async def require_token(request: web.Request, handler: Handler) -> web.StreamResponse:
        """Pass the request on, or raise HTTPForbidden."""
        offered_token = request.raw_path.removeprefix("/").partition("/")[0]
        if not hmac.compare_digest(offered_token.encode(errors="replace"), token.encode()):
            raise web.HTTPForbidden(text="Open the whole address that `motefix setup` printed.\n")
        if request.method not in (hdrs.METH_GET, hdrs.METH_HEAD):
            origin_host = request.headers.get(hdrs.ORIGIN, f"//{request.host}").partition("//")[2]
            if origin_host != request.host or request.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin":
                raise web.HTTPForbidden(text="Cross-origin writes are not accepted.\n")
        return await handler(request)

    return require_token


@web.middleware
async def _report_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Turn an expected error into a JSON response that the page shows."""
    try:
        return await handler(request)
    except web.HTTPRequestEntityTooLarge:
        return make_json_response({"error": f"the file is larger than {MAX_UPLOAD_BYTES // 10**6} MB"}, 413)
    except FileConflictError as error:
        return make_json_response({"error": str(error)}, 409)
    except (MotefixError, msgspec.DecodeError) as error:
        return make_json_response({"error": str(error)}, 422)
    except OSError as error:
        return make_json_response({"error": f"{error.filename}: {error.strerror}"}, 422)
