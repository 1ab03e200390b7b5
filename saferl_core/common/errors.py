"""Errors that the user can cure, and how they are shown."""

import logging
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

from saferl_core.common.secrets import without_passwords

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class _ToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(f"warning: {record.getMessage()}", file=sys.stderr, flush=True)


_LOG = logging.getLogger("saferl")
_LOG.addHandler(_ToStderr(logging.WARNING))


class SaferlError(Exception):
    """Bad input or a missing part. The message names the cause and the cure."""


class Stopped(SaferlError):
    """By Ctrl-C, SIGTERM or SIGHUP."""


class Diverged(SaferlError):
    """A loss is not finite. The message is the name of the part that was learning."""


def nearest(word: object, choices: Iterable[str]) -> str:
    """The choice that looks most like `word`."""
    spelt = {choice.casefold(): choice for choice in choices}
    return spelt[get_close_matches(str(word).casefold(), spelt, n=1, cutoff=0)[0]]


def one_line(error: BaseException, limit: int = 300) -> str:
    """Another library's error, short enough to quote in one of ours."""
    return without_passwords(" ".join(str(error).split()) or type(error).__name__)[:limit]


def warn(message: str) -> None:
    _LOG.warning("%s", message)


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Show a curable error as a message. Anything else is our bug and keeps its traceback."""
    try:
        yield
    except (SaferlError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("Stopped.")


def interrupt_on_sigterm() -> None:
    """Treat it as Ctrl-C, so that whatever is open gets closed."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
