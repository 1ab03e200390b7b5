"""Without `env.period`, a stage steps as fast as it can decide. The twin knows one control period
alone."""

import json
import statistics
from pathlib import Path

from saferl_core.common.errors import SaferlError
from saferl_core.common.files import write_json

_TIMED_STEPS = 20  # at the start of a stage, whose medians give its control period
_ALIKE = 1.25  # two control periods within this factor are the same to a twin
_NOTICEABLE_SECONDS = 0.002  # of waiting, below which this computer's own jitter lies
_OTHER_TEMPO = 2.0  # readings move this many times faster or slower than in the first data


class PeriodCheck:
    """A simulator with a `stop()` has a control period too, which its physics ignores. So another
    control period counts only if the task itself waits for longer or shorter, or if its readings
    follow the control period."""

    def __init__(self, note: Path, sets_it: bool) -> None:
        """The first data `sets_it`."""
        self._note = note
        self._first = json.loads(note.read_bytes()) if note.exists() and not sets_it else None
        self._seconds: list[float] = []
        self._waits: list[float] = []
        self.is_due = False  # enough steps have just been timed

    def add(self, seconds: float, waited: float) -> None:
        """From one action to the next, and how much of it the step spent waiting."""
        if len(self._seconds) < _TIMED_STEPS:
            self._seconds.append(seconds)
            self._waits.append(waited)
            self.is_due = self._first is not None and len(self._seconds) == _TIMED_STEPS

    def keep(self) -> None:
        """Between episodes, as it writes a file."""
        if self._first is None and len(self._seconds) == _TIMED_STEPS:
            self._first = self._medians()
            write_json(self._note, self._first, durable=True)

    def require_the_first_datas(self, tempo: float) -> None:
        """`tempo` is how fast the readings move, as a multiple of what the steps so far suggest."""
        assert self._first is not None
        self.is_due = False
        (seconds, waited), (usual, usual_wait) = self._medians(), self._first
        ratio = seconds / usual
        waits_otherwise = abs(waited - usual_wait) > max(_NOTICEABLE_SECONDS, (_ALIKE - 1) * usual)
        follows = tempo > _OTHER_TEMPO if ratio > 1 else tempo < 1 / _OTHER_TEMPO
        if max(ratio, 1 / ratio) > _ALIKE and (waits_otherwise or follows):
            raise SaferlError(
                f"A step takes {1000 * seconds:.3g} ms here, and took {1000 * usual:.3g} ms in the "
                "first data, so the shield would misjudge the machine. Set env.period to a time "
                "that is longer than both."
            )

    def _medians(self) -> list[float]:
        return [statistics.median(self._seconds), statistics.median(self._waits)]
