"""Loading `module:name` from the user's project."""

import importlib
import sys
from pathlib import Path
from typing import Any

from saferl_core.common.errors import SaferlError, did_you_mean
from saferl_core.common.installation import is_users
from saferl_core.common.opened_files import imported_while_running

_sources: set[Path] = set()  # that this process has imported from
_loaded: set[str] = set()  # the modules that loading them has brought, from wherever


def search_in(source: Path) -> None:
    """Imports look in `source` first, and then in the project."""
    source = source.resolve()
    _sources.add(source)
    for folder in (Path.cwd().resolve(), source if source.is_dir() else source.parent):
        sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]


def load_object(reference: str, source: Path, section: str) -> Any:
    """Import from `source` (the `<section>.source` param), the project or an installed package."""
    search_in(source)
    module_name = reference.partition(":")[0]
    before = set(sys.modules)
    try:
        module = importlib.import_module(module_name)
        _loaded.update(set(sys.modules) - before)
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
    return loaded_object(reference)


def loaded_object(reference: str) -> Any:
    """Once `search_in` has said where to look."""
    module_name, _, name = reference.partition(":")
    module = importlib.import_module(module_name)
    if not hasattr(module, name):
        raise SaferlError(
            f"{reference}: {module_name} has no {name!r}.{did_you_mean(name, dir(module))}"
        )
    return getattr(module, name)


def forget_user_code() -> None:
    """So that a process that lives on, such as a notebook's, runs the files as they are now."""
    places = tuple(f"{source}/" for source in _sources)  # as text, for thousands of modules
    imported = set(map(str, imported_while_running()))
    for name, module in list(sys.modules.items()):
        file = _file_of(module)
        ours = name in _loaded or f"{file}/".startswith(places) or file in imported
        if name != "__main__" and ours and is_users(Path(file)):
            forget_module(name)
    importlib.invalidate_caches()


def forget_module(name: str) -> None:
    """Its bytecode goes too: Python would take an edit within the same second for none."""
    _loaded.discard(name)
    module = sys.modules.pop(name)
    if cached := vars(module).get("__cached__"):
        Path(cached).unlink(missing_ok=True)


def _file_of(module: object) -> str:
    return str(getattr(module, "__dict__", {}).get("__file__") or sys.prefix)
