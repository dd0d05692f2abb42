"""Port failures, with one exception class for each cause that a caller may handle."""

import errno
import termios
from collections.abc import Iterator
from contextlib import contextmanager

from motefix.errors import MotefixError


class PortError(MotefixError):
    """A port cannot be opened or has failed. The message states the cause and the remedy."""


class PortNotFoundError(PortError):
    """The device path does not exist."""


class PortPermissionError(PortError):
    """The process may not open the device."""


class PortBusyError(PortError):
    """Another process holds the device's exclusive lock."""


class PortDisconnectedError(PortError):
    """An open device was unplugged, or the server closed the connection."""


_BUSY_MESSAGE = "busy: another program has the port; stop it (motefix run, a serial terminal, SerialForwarder)"
_ERRORS_BY_ERRNO: dict[int, tuple[type[PortError], str]] = {
    errno.ENOENT: (
        PortNotFoundError,
        "absent: plug the mote in, and see `motefix init` for its device path. If the device disappears soon after "
        "it is plugged in, brltty has claimed it: sudo apt remove brltty",
    ),
    errno.EACCES: (
        PortPermissionError,
        "no permission: join the port's group (sudo usermod -aG dialout $USER) and log in again",
    ),
    errno.EPERM: (PortPermissionError, "no permission: the service's DeviceAllow must cover this device"),
    errno.EBUSY: (PortBusyError, _BUSY_MESSAGE),
    errno.EAGAIN: (PortBusyError, _BUSY_MESSAGE),
    errno.EIO: (PortDisconnectedError, "gone: the mote was unplugged or lost power"),
    errno.ENOTTY: (PortError, "not a serial port; to read a file, use `motefix replay`"),
    errno.ECONNREFUSED: (PortError, "connection refused: start the server, or correct the host and port"),
}


@contextmanager
def translate_port_errors() -> Iterator[None]:
    """Re-raise the exceptions of pyserial, termios and sockets as the PortError that matches their errno."""
    try:
        yield
    except (OSError, termios.error, ValueError) as error:
        for cause in (error, error.__context__):  # pyserial leaves some errno values only in the chained exception
            if cause and cause.args and cause.args[0] in _ERRORS_BY_ERRNO:
                error_class, message = _ERRORS_BY_ERRNO[cause.args[0]]
                raise error_class(message) from None
        raise PortError(getattr(error, "strerror", None) or str(error)) from None
