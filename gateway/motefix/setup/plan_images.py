"""Floor-plan images: those that the site file names, and uploads, which stay in memory until the site is saved."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path, PurePath

from motefix.errors import InputError

MAX_UPLOAD_BYTES = 20_000_000
MAX_TOTAL_UPLOAD_BYTES = 200_000_000
_SIGNATURES = frozendict(
    {
        ".png": re.compile(rb"\x89PNG\r\n\x1a\n"),
        ".jpg": re.compile(rb"\xff\xd8\xff"),
        ".webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
        ".svg": re.compile(rb"(\xef\xbb\xbf)?\s*(<[?!].{0,10000}?)?<svg[\s>]", re.DOTALL),
    }
)


class PlanImages:
    """Maps a draft's `image` values to content. A client can name only what is registered here, never a path."""

    def __init__(self, existing_paths: Mapping[str, Path]) -> None:
        self.existing_paths = existing_paths
        self.uploads: dict[str, bytes] = {}

    def __contains__(self, image: str) -> bool:
        return image in self.existing_paths or image in self.uploads

    def add_upload(self, file_name: str, data: bytes) -> str:
        """Store an image, and return the name that it will be saved under, which includes a hash of its content."""
        suffix = next((suffix for suffix, signature in _SIGNATURES.items() if signature.match(data)), None)
        if not suffix:
            raise InputError(f"{file_name}: not a PNG, JPEG, WebP or SVG image; export a PDF or CAD file as one first")
        if sum(map(len, self.uploads.values())) + len(data) > MAX_TOTAL_UPLOAD_BYTES:
            raise InputError(f"uploads exceed {MAX_TOTAL_UPLOAD_BYTES // 10**6} MB in total; save, and restart setup")
        stem = "-".join(re.findall(r"[A-Za-z0-9]+", PurePath(file_name).stem))[:40] or "plan"
        image = f"{stem}-{hashlib.sha256(data).hexdigest()[:8]}{suffix}"
        self.uploads[image] = data
        return image
