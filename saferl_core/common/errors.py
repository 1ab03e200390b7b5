"""Errors that the user can cure, and how they are shown."""

import logging
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

from saferl_core.common.secrets import without_passwords

STOP_SIGNALS = tuple(  # Windows has only the first two
    getattr(signal, name)
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")
    if hasattr(signal, name)
)


class _ToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(f"warning: {record.getMessage()}", file=sys.stderr, flush=True)


_LOG = logging.getLogger("saferl")
_LOG.addHandler(_ToStderr(logging.WARNING))


class SaferlError(Exception):
    """Bad input or a missing part. The message names the cause and the cure."""


class Stopped(SaferlError):
    """By Ctrl-C or another signal."""


class MayBeMoving(SaferlError):
    """No call of a machine's `stop()` has succeeded."""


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
        sys.exit("Interrupted.")


def interrupt_on_sigterm() -> None:
    """Treat it as Ctrl-C, so that whatever is open gets closed."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)


@contextmanager
def handling(numbers: Iterable[int], handler: Callable[..., None]) -> Iterator[None]:
    """Only the main thread can. Under `nohup`, SIGHUP stays ignored."""
    before = {}
    for number in numbers if threading.current_thread() is threading.main_thread() else ():
        if signal.Signals(number).name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN:
            before[number] = signal.signal(number, handler)
    try:
        yield
    finally:
        for number, former in before.items():
            signal.signal(number, former)
