"""Serving the page's own files and floor-plan images."""

from collections.abc import Mapping
from pathlib import Path

lazy from aiohttp import web
lazy from aiohttp.typedefs import Handler

STATIC_DIRECTORY = Path(__file__).with_name("static")
STATIC_MEDIA_TYPES = frozendict(
    {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
)
IMAGE_MEDIA_TYPES = frozendict(
    {".png": "image/png", ".jpg": "image/jpeg", ".jpeg": "image/jpeg", ".webp": "image/webp", ".svg": "image/svg+xml"}
)
PLAN_CONTENT_SECURITY_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; sandbox"
"""An SVG plan keeps its styles and embedded bitmaps, but runs no script even when it is opened as a document."""


def list_static_files(subdirectory: str = "") -> dict[str, tuple[Path, dict[str, str]]]:
    """Return the path and the response headers of each static file directly in `subdirectory`, by URL path."""
    return {
        f"/{path.relative_to(STATIC_DIRECTORY)}": (path, {"Content-Type": STATIC_MEDIA_TYPES[path.suffix]})
        for path in (STATIC_DIRECTORY / subdirectory).iterdir()
        if path.suffix in STATIC_MEDIA_TYPES
    }


def build_plan_headers(path: Path) -> dict[str, str]:
    """Return the response headers for a floor plan, whose suffix must be in IMAGE_MEDIA_TYPES."""
    media_type = IMAGE_MEDIA_TYPES[path.suffix.lower()]
    return {"Content-Type": media_type, "Content-Security-Policy": PLAN_CONTENT_SECURITY_POLICY}


def create_file_handler(path: Path, headers: Mapping[str, str]) -> Handler:
    """Return a handler that serves one file, which browsers may cache but must revalidate."""

    async def serve_file(request: web.Request) -> web.StreamResponse:
        return web.FileResponse(path, headers={**headers, "Cache-Control": "private, no-cache"})

    return serve_file


def get_file_version(path: Path) -> str:
    """Return a text that changes when the file is modified, replaced or removed."""
    try:
        status = path.stat()
    except OSError:
        return "missing"
    return f"{status.st_ctime_ns}-{status.st_size}"
