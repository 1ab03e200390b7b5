"""`make generate`: this checkout's dvc.yaml and params.yaml, and the manual's defaults."""

import json
import re
from collections import defaultdict
from pathlib import Path

import grimp

from saferl_core.common.files import PACKAGE, files_under
from saferl_core.config.profiles import CLASSES, profile
from saferl_core.config.writing import params_text
from saferl_core.jobs.stages import PIPELINE
from saferl_core.project.pipeline_file import pipeline_text

ROOT = PACKAGE.parent
_PAGE = "docs/params.md"
_PROFILES = ("every_task", "navigation", "fast", "legs", "velocity", "hardware", "logs")


def generated() -> dict[str, str]:
    graph = grimp.build_graph("saferl_core", "stages", cache_dir=None)

    def code(stage: str) -> list[str]:
        (declared,) = (it for it in PIPELINE if it.name == stage)
        classes = (reference for slot in declared.slots for reference in CLASSES[slot].values())
        roots = {
            f"stages.{stage}",
            declared.module,
            *(reference.partition(":")[0] for reference in classes),
        }
        modules = roots.union(*map(graph.find_upstream_modules, roots))
        imported = {ROOT / f"{name.replace('.', '/')}.py" for name in modules}
        return [path.relative_to(ROOT).as_posix() for path in _cover(PACKAGE, imported)]

    header = "Written by `make generate`. A stage depends on the code that it imports."
    page = (ROOT / _PAGE).read_text("utf-8")
    page = re.sub(
        r"(?<=<!-- defaults -->\n).*?(?=<!-- end)", lambda _: _defaults(), page, flags=re.S
    )
    return {"dvc.yaml": pipeline_text(code, header), "params.yaml": params_text(), _PAGE: page}


def _defaults() -> str:
    """The manual's table: a column for each profile, and a row for each key that they differ in."""
    cells: dict[str, dict[str, str]] = defaultdict(dict)
    for name in _PROFILES:
        for key, entry in profile(name).items():
            block = entry if key.startswith("when ") else {key: entry}
            for inner, value in block.items():
                label = f"`{inner}`" + f", {key}" * (block is entry)
                cells[label][name] = json.dumps(value).replace('"', "").strip("{}")
    rows = [
        [key, *(cells[key].get(name, "") for name in _PROFILES)]
        for key in sorted(cells)
        if set(cells[key]) != {_PROFILES[0]}
    ]
    table = [["Key", *(f"`{name}`" for name in _PROFILES)], ["---"] * (1 + len(_PROFILES)), *rows]
    return "".join(f"| {' | '.join(row)} |\n" for row in table)


def _cover(path: Path, imported: set[Path]) -> list[Path]:
    """The fewest files and folders that hold the imported modules, and no other."""
    modules = {f for f in files_under(path) if f.suffix == ".py" and f.stem != "__init__"}
    if not modules & imported:
        return []
    if modules <= imported:
        return [path]
    return [found for child in sorted(path.iterdir()) for found in _cover(child, imported)]


if __name__ == "__main__":
    for name, text in generated().items():
        (ROOT / name).write_text(text, "utf-8")
