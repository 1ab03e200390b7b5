"""`make generate`: this checkout's dvc.yaml and params.yaml."""

from pathlib import Path

import grimp

from saferl_core.common.files import PACKAGE, files_under
from saferl_core.config.writing import params_text
from saferl_core.project.pipeline_file import pipeline_text

ROOT = PACKAGE.parent


def generated() -> dict[str, str]:
    graph = grimp.build_graph("saferl_core", "stages", cache_dir=None)

    def code(stage: str) -> list[str]:
        modules = graph.find_upstream_modules(f"stages.{stage}")
        imported = {ROOT / f"{name.replace('.', '/')}.py" for name in modules}
        return [path.relative_to(ROOT).as_posix() for path in _cover(PACKAGE, imported)]

    header = "Written by `make generate`. A stage depends on the code that it imports."
    return {"dvc.yaml": pipeline_text(code, header), "params.yaml": params_text()}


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
