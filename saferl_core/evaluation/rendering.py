"""From a template in pages/ to a file. Users' text is escaped."""

from pathlib import Path
from typing import Any

import jinja2

from saferl_core.common.files import atomic


def render(template: str, path: Path, **values: Any) -> None:
    loader = jinja2.FileSystemLoader(Path(__file__).with_name("pages"))
    pages = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    pages.filters["percent"] = lambda rate: f"{100 * rate:.3g}%"
    pages.filters["count"] = lambda number: f"{number:,}"
    pages.filters["numbers"] = lambda values: ", ".join(f"{value:.3g}" for value in values)
    with atomic(path) as partial:
        partial.write_text(pages.get_template(template).render(values), "utf-8")
