"""Dates and times, in seconds."""

import re
import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd

from saferl_core.common.errors import SaferlError
from saferl_core.importers.source import Chunk, Source, joined

_LONG = 12 * 3600  # seconds: two readings of a date agree if they differ only in longer gaps
_EVEN = 10  # usual steps: a reading goes on evenly if it has no longer one where the two differ
_DAY, _HOUR = 86_400, 3600
_SERIALS = (25_569, 73_051), (719_529, 767_011)  # 1970 to 2100, in spreadsheets and in MATLAB
_UNITS = {
    "ns nsec nanosec nanos nanoseconds": 1e-9,
    "us µs μs usec micros microseconds": 1e-6,
    "ms msec millis milliseconds": 1e-3,
    "s sec secs seconds": 1.0,
    "min minutes": 60.0,
    "h hours": 3600.0,
}
_USUAL_PERIODS = 0.1, 0.2, 0.5, 1, 2, 3, 4, 5, 10, 15, 20, 30, 60, 120, 300, 600, 900, 1800, 3600
_TIME_OF_DAY = r"(\d+):(\d\d(?:\.\d+)?)(?::(\d\d(?:\.\d+)?))? ?([ap]m)?"


def with_seconds(
    source: Source, chunks: Iterator[Chunk], day_first: bool | None
) -> Iterator[Chunk]:
    """A column of dates is read whole, as any one of them may tell days from months."""
    seconds, is_first = None, True  # in one unit of a clock that holds numbers
    for chunk in chunks:
        if "step" in source.mapped and chunk["step"].dtype.kind == "f":
            if is_first and not source.clock_is_in_seconds:
                seconds = _seconds_in_a_unit(source, chunk["step"].ravel())
                source.clock_is_in_seconds = seconds is not None
            is_first = False
            if seconds:
                chunk["step"] = seconds * chunk["step"]
            if seconds == _DAY:
                chunk["step"] = chunk["step"].round(3)
        elif "step" in chunk and chunk["step"].dtype.kind == "U":
            chunk, source.clock_is_in_seconds = joined(source, [chunk], chunks), True
            text = pd.Series(chunk["step"].ravel(), chunk["place"])
            text = text.str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)
            if text.str.fullmatch(_TIME_OF_DAY, case=False).all():
                chunk["step"] = _without_dates(source, text)
            elif text.str.match(r"\d+ days? ").all():
                chunk["step"] = pd.to_timedelta(text).dt.total_seconds().to_numpy()
            else:
                chunk["step"] = _with_dates(source, text, day_first)
        yield chunk


def _seconds_in_a_unit(source: Source, clock: np.ndarray) -> float | None:
    """By the last word of the column's name, as in time_ms, Time (s) or timeMs."""
    name = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", source.mapped["step"][0])
    last_word = ["", *re.findall(r"[^\W\d_]+", name.lower())][-1]
    for spellings, seconds in _UNITS.items():
        if last_word in spellings.split():
            return seconds
    if _counts_days(clock):
        source.assumptions.append(
            "The clock was taken as a spreadsheet's or MATLAB's count of days."
        )
        return _DAY
    return None


def _counts_days(clock: np.ndarray) -> bool:
    """A date that has lost its format: in days, a usual number of seconds apart."""
    steps = np.abs(np.diff(clock))
    is_a_date = any(first < clock.min() and clock.max() < last for first, last in _SERIALS)
    if not ((steps > 0).any() and is_a_date):
        return False
    return bool(np.isclose(_DAY * np.median(steps[steps > 0]), _USUAL_PERIODS, rtol=0.01).any())


def _without_dates(source: Source, text: pd.Series) -> np.ndarray:
    """A spreadsheet shows a time with a fraction as mm:ss.0. Such a clock turns over each hour,
    as any other does each day."""
    parts = text.str.lower().str.extract(_TIME_OF_DAY)
    first, second, third = (parts[at].astype(float).to_numpy() for at in range(3))
    first = np.where(parts[3].isna(), first, first % 12 + 12 * (parts[3] == "pm"))
    seconds, turn = _HOUR * first + 60 * second + np.nan_to_num(third), _DAY
    if np.isnan(third).all() and (text.str.contains(".", regex=False).any() or first.max() > 24):
        seconds, turn = seconds / 60, _HOUR
    elif np.isnan(third).all():
        source.assumptions.append(f"Times such as {text.iloc[0]} were taken as hours and minutes.")
    steps = np.diff(seconds, prepend=seconds[0])
    usual = np.median(steps[steps > 0]) if (steps > 0).any() else 0.0
    over = (np.abs(steps) > turn / 2) & (np.abs(np.abs(steps) - turn) <= _EVEN * usual)
    return np.asarray(seconds - turn * np.cumsum(over * np.sign(steps)))


def _with_dates(source: Source, text: pd.Series, day_first: bool | None) -> np.ndarray:
    def problem(row: int, what: str) -> SaferlError:
        place = f"{source.path}, {source.place_name} {text.index[row]}"
        return SaferlError(f"{place}: {text.iloc[row]!r:.40} {what}.")

    orders = [True] if text[:1].str.match(r"\d+\.").any() else [True, False]
    ways = [{"dayfirst": order} for order in (orders if day_first is None else [day_first])]
    readings = []
    for way in [{"format": "ISO8601"}] if text[:1].str.match(r"\d{4}[-/.]\d").any() else ways:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # on its guess
            times = pd.to_datetime(text, errors="coerce", utc=True, **way)
        readings.append((times - times.min()).dt.total_seconds().to_numpy())
    whole = [seconds for seconds in readings if np.isfinite(seconds).all()]
    if not whole:
        row = max(int(np.isnan(seconds).argmax()) for seconds in readings)
        raise problem(row, "is not a date like the others. Write 2024-05-31 08:00:00")
    steps = np.diff([whole[0], whole[-1]])
    usual = np.median(np.abs(steps), 1).max() if steps.size else 0.0
    longest = max(_LONG, 2 * usual)
    differ = ~np.isclose(*steps.clip(-longest, longest))
    evenly = np.abs(steps[:, differ]).max(1, initial=0) <= _EVEN * usual
    if differ.any() and evenly.sum() != 1:
        cure = "Add --day-first or --month-first"
        raise problem(int(differ.argmax()) + 1, f"may have the day or the month first. {cure}")
    return np.asarray(whole[0 if evenly[0] else -1])
