"""What a table calls each setting: its name, and how it differs from the others."""

from collections.abc import Collection, Mapping, Sequence

from saferl_core.config.profiles import CLASSES

Params = Mapping[str, str]
_TELLING = ("env.id", "critic.type")  # tried before the other keys
_MADE_BY = {"code": "saferl", "files": "your code", "libraries": "libraries"}


def name_of(params: Params) -> str:
    """The user's name for it, or else the names of the user's classes, or the method's."""
    if params.get("plugin.name", "None") != "None":
        return params["plugin.name"]
    own = [params[slot].partition(":")[2] for slot in CLASSES if ":" in params.get(slot, "")]
    return "+".join(own) or params["method"]


def labels_of(settings: Sequence[Params], chosen: Collection[str]) -> list[str]:
    """`chosen` are the keys that someone set. The others only follow from those, so they come
    later, and a hash of the code comes last."""
    names = list(map(name_of, settings))
    keys = sorted(
        {key for params in settings for key in params},
        key=lambda key: (key.startswith("made_by"), key not in chosen, key not in _TELLING, key),
    )
    everywhere = [key for key in ("env.id", "env.features") if _varies(settings, key)]
    labels = []
    for name, params in zip(names, settings, strict=True):
        shown, alike = (
            list(everywhere),
            [s for n, s in zip(names, settings, strict=True) if n == name],
        )
        for key in keys:
            if _count(alike, [*shown, key]) > _count(alike, shown):
                shown.append(key)
        labels.append(" ".join([name, *(_said(key, params, alike) for key in shown)]))
    return labels


def _count(settings: Sequence[Params], keys: Sequence[str]) -> int:
    return len({tuple(params.get(key) for key in keys) for params in settings})


def _varies(settings: Sequence[Params], key: str) -> bool:
    return len({params[key] for params in settings if key in params}) > 1


def _said(key: str, params: Params, alike: Sequence[Params]) -> str:
    if key.startswith("made_by."):
        versions = list(dict.fromkeys(other.get(key) for other in alike))  # oldest first
        return f"({_MADE_BY[key.partition('.')[2]]}, version {1 + versions.index(params.get(key))})"
    return f"{key.removeprefix('plugin.kwargs.')}={params.get(key)}"
