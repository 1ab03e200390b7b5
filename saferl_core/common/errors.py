"""Errors that the user can cure, and how they are shown."""

import logging
import signal
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

from saferl_core.common.other_names import OTHER_NAMES
from saferl_core.common.secrets import without_passwords

_CLOSE = 0.66  # of two names, by difflib's ratio: one wrong letter in three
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


class _Warnings:
    said: set[str] | None = None


class SaferlError(Exception):
    """Bad input or a missing part. The message names the cause and the cure."""


class Stopped(SaferlError):
    """By Ctrl-C or another signal."""


class MayBeMoving(SaferlError):
    """No call of a machine's `stop()` has succeeded."""


class Diverged(SaferlError):
    """A loss is not finite. The message is the name of the part that was learning."""


def did_you_mean(word: object, choices: Iterable[str]) -> str:
    """A guess, with a space before it, or nothing: a far-fetched one would point at another thing.

    Only a slip of the fingers is guessed, or another library's name for the same thing.
    """
    spelt = {choice.casefold(): choice for choice in choices}
    *section, name = str(word).casefold().split(".")
    for ours in OTHER_NAMES.get(name.replace("_", "").replace("-", ""), ()):
        alike = [it for it in spelt if it.rpartition(".")[2] == ours]
        in_its_section = [it for it in alike if it.split(".")[:-1] == section]
        if found := in_its_section or alike:
            return f" Did you mean {spelt[found[0]]}?"
    names = {choice: choice.rpartition(".")[2] for choice in spelt}
    close = get_close_matches(name, set(names.values()), n=3, cutoff=_CLOSE)
    candidates = [choice for choice in spelt if names[choice] in close]
    found = get_close_matches(str(word).casefold(), candidates, n=1, cutoff=0)
    return f" Did you mean {spelt[found[0]]}?" if found else ""


def among(word: object, choices: Collection[str]) -> str:
    """The cure for a value that is none of these."""
    return f"{did_you_mean(word, choices)} Choices: {', '.join(choices)}".strip()


def one_line(error: BaseException, limit: int = 300) -> str:
    """Another library's error, short enough to quote in one of ours."""
    return without_passwords(" ".join(str(error).split()) or type(error).__name__)[:limit]


def warn(message: str) -> None:
    if _Warnings.said is not None:
        if message in _Warnings.said:
            return
        _Warnings.said.add(message)
    _LOG.warning("%s", message)


@contextmanager
def warning_once() -> Iterator[None]:
    """Within it no warning is repeated, as the trials of a sweep would repeat theirs."""
    before, _Warnings.said = _Warnings.said, set()
    try:
        yield
    finally:
        _Warnings.said = before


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
