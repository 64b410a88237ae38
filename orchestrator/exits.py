"""How a command ends: one message and an exit status, and no traceback for bad input."""

import errno
import io
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from uqsweep.data.errors import InputError


@contextmanager
def exit_statuses() -> Iterator[None]:
    """Turn bad input into one message and exit status 2, and an interruption into status 130."""
    # A scheduler's stop signal should end Ray as cleanly as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a terminal may be unable to encode a class name
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(130)
    except InputError as error:
        _refuse(str(error))
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            _refuse("The disk is full. Free some space and repeat the command to resume.")
        if not isinstance(error, PermissionError | NotADirectoryError | IsADirectoryError):
            raise
        _refuse(f"Cannot use {error.filename}: {error.strerror}.")


def _refuse(message: str) -> None:
    from uqsweep.orchestrator.terminal import say

    say(f"Error: {message}", error=True)
    sys.exit(2)
