"""Crash-safe file operations."""

import os
import stat
from contextlib import suppress
from pathlib import Path


def write_atomically(path: Path, data: bytes) -> None:
    """Write, sync and rename a temporary file, so that after a power cut `path` has its old content or `data`.

    An existing file keeps its mode and, as far as this user may set them, its owner and group.
    """
    path = path.resolve()
    temporary_path = path.with_name(f".{path.name}.new")
    try:
        with temporary_path.open("wb") as file:
            _copy_permissions(path, file.fileno())
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        temporary_path.unlink(missing_ok=True)
    sync_directory(path.parent)


def _copy_permissions(source: Path, descriptor: int) -> None:
    """Give the open file the group, owner and mode of `source`, if that exists."""
    with suppress(FileNotFoundError):
        status = source.stat()
        with suppress(PermissionError):
            os.fchown(descriptor, -1, status.st_gid)
            os.fchown(descriptor, status.st_uid, -1)
        with suppress(PermissionError):  # FAT has no modes
            os.fchmod(descriptor, stat.S_IMODE(status.st_mode))


def sync_directory(directory: Path) -> None:
    """Make the creation and renaming of files in `directory` durable."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
