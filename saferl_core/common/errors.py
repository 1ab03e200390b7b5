"""Errors that the user can cure, and how they are shown."""

import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class SaferlError(Exception):
    """Bad input or a missing part. The message names the cause and the cure."""


class Diverged(SaferlError):
    """A loss is not finite. The message is the name of the part that was learning."""


def nearest(word: object, choices: Iterable[str]) -> str:
    """The choice that looks most like `word`."""
    return get_close_matches(str(word), list(choices), n=1, cutoff=0)[0]


def one_line(error: BaseException, limit: int = 300) -> str:
    """Another library's error, short enough to quote in one of ours."""
    return (" ".join(str(error).split()) or type(error).__name__)[:limit]


def warn(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr, flush=True)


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
