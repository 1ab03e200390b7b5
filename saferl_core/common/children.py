"""Helper processes.

They are plain subprocesses, which import only what they are sent, and never the user's script.
They end when their socket closes, so even a killed stage leaves none behind.
"""

import os
import socket
import subprocess
import sys
import traceback
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from saferl_core.common.errors import SaferlError

_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


class Died(SaferlError):
    """A child's process has ended."""


class Child:
    """`role` names it in errors, and `cure` says what to do if it dies. Given a `folder`, it
    imports as a command typed there would, and otherwise as this process does."""

    def __init__(
        self,
        role: str,
        cure: str,
        variables: Mapping[str, str] | None = None,
        folder: Path | None = None,
    ) -> None:
        self._role, self._cure = role, cure
        path = {} if folder else {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        ours, theirs = socket.socketpair()
        with theirs:
            code = f"from {__name__} import serve; serve({theirs.fileno()}, {role!r})"
            self._process = subprocess.Popen(
                [sys.executable, "-c", code],
                cwd=folder,
                pass_fds=[theirs.fileno()],
                env={**_ONE_THREAD, **(variables or {}), **os.environ, **path},
                start_new_session=True,  # Ctrl-C is for the stage, which saves a checkpoint first
            )
        self._connection, self.pid = Connection(ours.detach()), self._process.pid
        self.poll = self._connection.poll

    def start(self, main: Callable[..., None], *arguments: Any) -> None:
        """`main` runs there, and is given the connection before its arguments."""
        self.send(main, *arguments)

    def send(self, *message: Any) -> None:
        try:
            self._connection.send(message)
        except OSError as error:
            raise self._died() from error

    def receive(self) -> Any:
        try:
            reply = self._connection.recv()
        except (EOFError, OSError) as error:
            raise self._died() from error
        if isinstance(reply, SaferlError):
            raise reply
        return reply

    def close(self, seconds: float = 2.0) -> None:
        self._connection.close()
        try:
            self._process.wait(timeout=seconds)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _died(self) -> Died:
        status = self._process.wait()
        return Died(f"{self._role}'s process died with status {status}. {self._cure}")


def serve(descriptor: int, role: str) -> None:
    """A child's whole life."""
    connection = Connection(descriptor)
    try:
        main, *arguments = connection.recv()
        main(connection, *arguments)
    except SaferlError as error:
        connection.send(error)
    except Exception:
        try:
            connection.send(SaferlError(f"{role} raised:\n{traceback.format_exc()}"))
        except ConnectionError:
            return  # the stage has closed the socket, which is how a child is told to end
