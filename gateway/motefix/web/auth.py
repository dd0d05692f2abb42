"""Access control, and the security headers of every response."""

import asyncio
import base64
import hmac
from ipaddress import ip_address
from urllib.parse import urlsplit

import structlog
from aiohttp import hdrs, web
from aiohttp.typedefs import Handler, Middleware

FAILED_LOGIN_DELAY_S = 0.25
"""A wrong password delays the next password check of any client by this long, which limits the rate of guessing."""
SECURITY_HEADERS = frozendict(
    {
        "Content-Security-Policy": (
            "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
            "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
        ),
        "Cross-Origin-Resource-Policy": "same-origin",
        "X-Content-Type-Options": "nosniff",
        "Referrer-Policy": "no-referrer",
    }
)

log = structlog.get_logger()


async def add_security_headers(request: web.Request, response: web.StreamResponse) -> None:
    """Add SECURITY_HEADERS and disable caching, unless the handler set those headers, and hide the version."""
    for name, value in (*SECURITY_HEADERS.items(), (hdrs.CACHE_CONTROL, "no-store")):
        response.headers.setdefault(name, value)
    response.headers[hdrs.SERVER] = "motefix"


@web.middleware
async def require_loopback_host(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Reject a request whose Host header is not a loopback name or address. This prevents DNS rebinding."""
    try:
        host = urlsplit("//" + request.headers.get(hdrs.HOST, "")).hostname or ""
        is_loopback = host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        is_loopback = False
    if not is_loopback:
        raise web.HTTPForbidden(text="Open this page as localhost. To use another name, set web.password_file.\n")
    return await handler(request)


def create_password_middleware(password: str) -> Middleware:
    """Return a middleware for rate-limited HTTP Basic authentication, with any user name."""
    check_lock = asyncio.Lock()

    @web.middleware
    async def require_password(request: web.Request, handler: Handler) -> web.StreamResponse:
        """Pass the request on if its password matches, and otherwise respond with a 401 challenge."""
        if hdrs.AUTHORIZATION in request.headers:
            await check_lock.acquire()
            is_correct = hmac.compare_digest(_parse_basic_password(request), password.encode())
            # A timer releases the lock, so that a client cannot skip the delay by disconnecting.
            asyncio.get_running_loop().call_later(0 if is_correct else FAILED_LOGIN_DELAY_S, check_lock.release)
            if is_correct:
                return await handler(request)
            log.warning("web authentication failed: wrong password", address=request.remote)
            if request.headers.get(hdrs.ACCEPT) == "text/event-stream":
                # A challenge would make the browser hold an open page's request, so the page could not name the cause.
                raise web.HTTPForbidden(text="The password is wrong.\n")
        challenge = 'Basic realm="motefix", charset="UTF-8"'
        raise web.HTTPUnauthorized(text="This page requires a password.\n", headers={hdrs.WWW_AUTHENTICATE: challenge})

    return require_password


def _parse_basic_password(request: web.Request) -> bytes:
    """Return the password in a Basic Authorization header, or empty bytes if the header is malformed."""
    try:
        credentials = base64.b64decode(request.headers[hdrs.AUTHORIZATION].partition(" ")[2])
    except ValueError:
        return b""
    return credentials.partition(b":")[2]
