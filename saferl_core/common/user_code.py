"""Loading `module:name` from the user's project."""

import importlib
import site
import sys
from pathlib import Path
from typing import Any

from saferl_core.common.errors import SaferlError, nearest, warn
from saferl_core.common.files import PACKAGE

_sources: set[Path] = set()  # that this process has imported from


def load_object(reference: str, source: Path, section: str) -> Any:
    """Import from `source` (the `<section>.source` param), the project or an installed package.

    A project file outside `source` is refused: DVC would not see its edits, and would serve
    results from before them.
    """
    module_name, _, name = reference.partition(":")
    project, source = Path.cwd().resolve(), source.resolve()
    _sources.add(source)
    for folder in (project, source if source.is_dir() else source.parent):
        sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]
    before = set(sys.modules)
    try:
        module = importlib.import_module(module_name)
    except (ModuleNotFoundError, ValueError, TypeError) as error:
        missing = getattr(error, "name", None)
        if module_name[:1].isidentifier() and not (missing and module_name.startswith(missing)):
            raise  # raised by the user's own code, so they need its traceback
        raise SaferlError(
            f"{reference}: there is no module {module_name!r}. "
            f"Put {module_name}.py where {section}.source points, or install its package."
        ) from error
    if not hasattr(module, "__file__") and module_name == "__main__":
        raise SaferlError(
            f"{reference}: edits to code in a notebook or a prompt would go unnoticed. "
            f"Put it in a file where {section}.source points."
        )
    file = Path(module.__file__ or sys.prefix).resolve()
    installed = file.is_relative_to(Path(sys.prefix).resolve())
    if file.is_relative_to(project) and not installed and not file.is_relative_to(source):
        relative = file.relative_to(project)
        raise SaferlError(
            f"{reference}: DVC would not notice edits to {relative}. Add "
            f"-S {section}.source={relative}, or move the file to where {section}.source points."
        )
    for helper in sorted(set(sys.modules) - before - {module_name}) if not installed else ():
        place = _file_of(sys.modules[helper])
        if not place.is_relative_to(source) and _is_users(place):
            warn(
                f"{reference} imports {place}, whose edits would go unnoticed. Move it to where "
                f"{section}.source points."
            )
    if not hasattr(module, name):
        raise SaferlError(
            f"{reference}: {module_name} has no {name!r}. "
            f"Did you mean {nearest(name, dir(module))}?"
        )
    return getattr(module, name)


def forget_user_code() -> None:
    """So that a process that lives on, such as a notebook's, runs the files as they are now."""
    for name, module in list(sys.modules.items()):
        file = _file_of(module)
        if name != "__main__" and any(map(file.is_relative_to, _sources)) and _is_users(file):
            del sys.modules[name]
    importlib.invalidate_caches()


def _file_of(module: object) -> Path:
    return Path(getattr(module, "__dict__", {}).get("__file__") or sys.prefix)


def _is_users(file: Path) -> bool:
    installed = (sys.prefix, sys.base_prefix, site.getusersitepackages(), PACKAGE)
    outside = not any(file.resolve().is_relative_to(Path(place).resolve()) for place in installed)
    return outside and file.is_absolute()
