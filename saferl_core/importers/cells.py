"""The text of a CSV's cells as numbers."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from saferl_core.common.errors import SaferlError
from saferl_core.importers.columns import Columns
from saferl_core.importers.source import FLAGS, NAN_IS_NOT_HELD, UNSAVED_FORMULA, Chunk

NUMBER = r"[-+\u2212]?(?:\d[\d.,]*|[.,]\d+)(?:[eE][-+]?\d+)?".replace(r"\u2212", "\u2212")
_PLAIN = r"^-?\d+(\.\d+)?([eE][-+]?\d+)?$"
_MAYBE_THOUSANDS = r"[+-]?[1-9]\d{0,2},\d{3}"
_WORDS = dict.fromkeys(("true", "yes", "wahr", "vrai", "verdadero", "t", "y"), "1")
_WORDS |= dict.fromkeys(("false", "no", "falsch", "faux", "falso", "f", "n"), "0")


class Cells:
    """A file has decimal points or decimal commas. Both at once would mean that one of them marks
    thousands, and which one cannot be told."""

    def __init__(self, columns: Columns, hold: bool) -> None:
        self._columns, self._path, self._hold = columns, columns.path, hold
        self._seen: dict[str, str] = {}  # each mark, and where it first was
        self._comma_is_decimal = False

    def read(self, text: pd.DataFrame, first_line: int) -> Chunk:
        text = text.set_axis(text.index + first_line)
        chunk = self._columns.read(lambda at, field: self._column(text[at], at, field))
        return chunk | {"place": text.index.to_numpy()}

    def finish(self) -> None:
        if "," in self._seen and not self._comma_is_decimal:
            raise SaferlError(
                f"{self._path}, {self._seen[',']} may hold a decimal comma or a thousands "
                "separator. Save the file with decimal points."
            )

    def _column(self, text: pd.Series, at: int, field: str) -> np.ndarray:
        if field not in ("episode", "tag") and "," not in self._seen:
            cells = pa.array(text.array)
            if pc.all(pc.match_substring_regex(cells, _PLAIN)).as_py():  # the usual case, quickly
                if "." not in self._seen and pc.any(pc.match_substring(cells, ".")).as_py():
                    return self._numbers(text, at)
                return np.asarray(cells.cast(pa.float64()))
        is_date = field == "step" and text[:1].str.contains(r":|\d[-/ ]\w|\..*\.").any()
        if field in ("episode", "tag") or is_date:
            return text.to_numpy(str)
        filled = text[text != ""]
        if filled.str.match(r"[\[(]").all() and not filled.str.fullmatch(r"\([\d.]+\)").all():
            # a whole vector in each cell
            entries = text.str.strip("[]() ").str.split(r"\s*[,;]\s*|\s+", regex=True, expand=True)
            return np.column_stack([self._numbers(entries[n].fillna(""), at) for n in entries])
        if field in (*FLAGS, "cost"):
            text = text.str.lower().replace(_WORDS)
        return self._numbers(text, at)

    def _numbers(self, text: pd.Series, at: int) -> np.ndarray:
        def where(rows: pd.Series) -> str:
            return f"line {rows.index[0]}, column {self._columns.names[at]}: {rows.iloc[0]!r:.40}"

        for mark in "," if "." in self._seen else ".,":
            if len(marked := text[text.str.contains(mark, regex=False)]):
                self._seen.setdefault(mark, where(marked))
                if mark == ",":
                    self._comma_is_decimal |= not marked.str.fullmatch(_MAYBE_THOUSANDS).all()
        if len(self._seen) == 2:
            raise SaferlError(
                f"{self._path} has both decimal marks ({' and '.join(self._seen.values())}). "
                "Save it with one, and without thousands separators."
            )
        clean = text.str.replace(",", ".").str.replace("\u2212", "-")
        clean = clean.str.replace(r"^\((.*)\)$", r"-\1", regex=True)  # as accountants write it
        if len(formulas := text[text == UNSAVED_FORMULA]):
            raise SaferlError(
                f"{self._path}, {where(formulas)} is a formula with no saved value. Open the "
                "workbook in Excel or LibreOffice, and save it again."
            )
        if self._hold:
            if len(failed := text[text.str.fullmatch("[+-]?nan", case=False)]):
                raise SaferlError(f"{self._path}, {where(failed)} {NAN_IS_NOT_HELD}")
            clean = clean.mask(clean == "", "nan")
        try:
            return np.asarray(clean.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan))
        except ValueError:
            unread = pd.to_numeric(clean, errors="coerce").isna()
            wrong = text[unread & (clean.str.lower() != "nan")]
            cure = "Correct that cell" if wrong.iloc[0] else "Add --hold to keep the value above"
            raise SaferlError(f"{self._path}, {where(wrong)} is not a number. {cure}.") from None
