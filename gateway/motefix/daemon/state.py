"""The state directory of one site, with its lock and the calibration file that caches the fitted models."""

import fcntl
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

import structlog

from motefix.calibration_state import CalibrationState
from motefix.errors import MotefixError
from motefix.storage.calibration_file import load_calibration
from motefix.storage.files import write_atomically
from motefix.storage.state_directory import create_state_directory, get_state_directory

log = structlog.get_logger()


class SavedCalibration(NamedTuple):
    state: CalibrationState
    modification_time: float


class StateDirectory:
    """Holds an exclusive lock against a second daemon. A disk error sets `problem`, and is never fatal."""

    def __init__(self, site_name: str) -> None:
        self.path = get_state_directory(site_name)
        self.recordings_path = self.path / "recordings"
        self.problem: str | None = None
        self.damage: str | None = None
        """Why the calibration file was set aside at this start."""
        self._calibration_path = self.path / "calibration.json"
        self._writer = ThreadPoolExecutor(1, "state writer")
        self._lock_descriptor: int | None = None
        try:
            create_state_directory(self.path)
            self._lock_descriptor = os.open(self.path, os.O_RDONLY)
            fcntl.flock(self._lock_descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise MotefixError(f"{self.path}: another motefix is running this site") from None
        except OSError as error:
            self._report_error(error)

    def load_calibration(self) -> SavedCalibration | None:
        """Return the content of the calibration file, or None if there is none. A damaged file is renamed."""
        path = self._calibration_path
        try:
            return SavedCalibration(load_calibration(path), path.stat().st_mtime)
        except FileNotFoundError, NotADirectoryError:
            return None
        except (OSError, MotefixError) as error:
            self.damage = str(error)
            self._back_up_calibration("damaged", self.damage, path.rename)
            return None

    def back_up_outdated_calibration(self) -> None:
        """Keep a link to the calibration file from before an edit. The original stays until a refit replaces it."""
        path = self._calibration_path
        self._back_up_calibration("outdated", "the site's tables changed", lambda backup: backup.hardlink_to(path))

    def save_calibration(self, encoded_state: bytes) -> Future[None]:
        """Write the calibration file in a background thread, in the order of the calls."""
        return self._writer.submit(self._write_calibration, encoded_state)

    def close(self) -> None:
        """Finish the pending writes, and release the lock."""
        self._writer.shutdown()
        if self._lock_descriptor is not None:
            os.close(self._lock_descriptor)

    def _write_calibration(self, encoded_state: bytes) -> None:
        try:
            create_state_directory(self.path)
            write_atomically(self._calibration_path, encoded_state)
            self.problem = None
        except OSError as error:
            self._report_error(error)

    def _back_up_calibration(self, label: str, cause: str, create_backup: Callable[[Path], object]) -> None:
        candidates = (self.path / f"calibration.{label}-{number}.json" for number in count(1))
        with suppress(OSError):  # the directory is read-only, or the backup exists already
            backup = next(path for path in candidates if not path.exists() or path.samefile(self._calibration_path))
            create_backup(backup)
            log.warning("the saved calibration was set aside", cause=cause, file=str(backup))

    def _report_error(self, error: OSError) -> None:
        self.problem = f"cannot save the calibration in {self.path}: {error.strerror}"
        log.warning(self.problem)
