"""Tables as Markdown and as LaTeX. Users' text stays text."""

import re
from collections.abc import Collection, Sequence

Places = Collection[tuple[int, int]]  # rows and columns

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"}
_LATEX |= {"±": r"$\pm$", "†": r"$^\dagger$", "‡": r"$^\ddagger$"}
_LATEX |= {mark: f"\\{mark}" for mark in "&%$#_{}"}


def markdown(headings: Sequence[str], rows: Sequence[Sequence[str]], bold: Places = ()) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~])", r"\\\1", text)

    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(" ".join(cell.split()) for cell in cells) + " |\n"

    body = [[escaped(row[0]), *row[1:]] for row in rows]
    for row, column in bold:
        body[row][column] = f"**{body[row][column]}**"
    rule = ["---"] + ["---:"] * (len(headings) - 1)
    return "".join(map(line, [list(map(escaped, headings)), rule, *body]))


def latex(headings: Sequence[str], rows: Sequence[Sequence[str]], bold: Places = ()) -> str:
    """It needs the package booktabs."""

    def escaped(text: str) -> str:
        text = " ".join(text.split()).translate(str.maketrans(_LATEX))
        return re.sub(r"(?<![\w=])-(?=\d)", "$-$", text)

    def line(cells: Sequence[str]) -> str:
        return " & ".join(cells) + r" \\"

    body = [list(map(escaped, row)) for row in rows]
    for row, column in bold:
        body[row][column] = rf"\textbf{{{body[row][column]}}}"
    columns = "l" + "r" * (len(headings) - 1)
    top = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", line(list(map(escaped, headings)))]
    return "\n".join([*top, r"\midrule", *map(line, body), r"\bottomrule", r"\end{tabular}", ""])
