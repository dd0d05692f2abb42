"""Reading passwords, which are stored outside the site file."""

import os
from pathlib import Path

from motefix.errors import SiteError


def read_secret(path: Path | None, credential: str) -> str | None:
    """Return the text of `path` or, if `path` is None, of the systemd credential named `credential`, if it exists."""
    if path is None:
        path = Path(os.environ.get("CREDENTIALS_DIRECTORY", os.devnull), credential)
        if not path.exists():
            return None
    try:
        return path.read_text("utf-8-sig").rstrip("\r\n")
    except OSError as error:
        raise SiteError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SiteError(f"{path}: not UTF-8 text") from None
