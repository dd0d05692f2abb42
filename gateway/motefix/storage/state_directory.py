"""The location of the daemon's persistent state."""

import os
from pathlib import Path
from urllib.parse import quote

MAX_DIRECTORY_NAME_LENGTH = 200
SERVICE_STATE_ROOT = Path("/var/lib/motefix")
"""The StateDirectory of deploy/motefix.service."""


def get_state_directory(site_name: str) -> Path:
    """Return the site's directory under systemd's STATE_DIRECTORY, or else under the user's XDG state directory."""
    user_root = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser() / "motefix"
    root = os.environ.get("STATE_DIRECTORY", "").partition(":")[0] or user_root
    directory_name = quote(site_name, safe="").replace(".", "%2E")  # so that no name is "." or ".."
    return Path(root, directory_name[:MAX_DIRECTORY_NAME_LENGTH])


def create_state_directory(path: Path) -> None:
    """Create a site's directory, if it is absent, so that only its user and group can read the positions in it."""
    path.mkdir(parents=True, exist_ok=True, mode=0o750)


def find_state_directory(site_name: str) -> Path:
    """Return the directory to read: `get_state_directory`, or the system service's if only that one exists."""
    directory = get_state_directory(site_name)
    if not os.environ.get("STATE_DIRECTORY") and not directory.exists() and SERVICE_STATE_ROOT.exists():
        return SERVICE_STATE_ROOT / directory.name
    return directory
