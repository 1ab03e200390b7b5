"""What a table calls each setting: its name, and how it differs from the others."""

from collections.abc import Collection, Mapping, Sequence

from saferl_core.config.profiles import CLASSES

Params = Mapping[str, str]
_TELLING = ("env.id", "critic.type")  # tried before the other keys
_MADE_BY = {
    "made_by.code": "saferl",
    "made_by.task": "the task's code",
    "made_by.files": "your code",
    "made_by.opened": "your files",
    "made_by.libraries": "libraries",
}
# These say what a row is called, and so are no difference to point out.
_IN_THE_NAME = ("method", "plugin.name", "seed", "evaluate.seed")
# In these, rows of one task must agree, whatever their methods, or their figures do not compare.
_PROTOCOL = (
    *("env.", "evaluate.episodes", "evaluate.checkpoint"),
    *("preset", "evaluate.exploration", "evaluate.observation_noise", "evaluate.action_noise"),
)
_IN_A_CELL = ("env.id", "env.backend", "env.features")  # its row and its marks show these
_SOFTWARE = ("made_by.code", "made_by.task", "made_by.libraries")


def name_of(params: Params) -> str:
    """The user's name for it, or else the names of the user's classes, or the method's."""
    if params.get("plugin.name", "None") != "None":
        return params["plugin.name"]
    own = [params[slot].partition(":")[2] for slot in CLASSES if ":" in params.get(slot, "")]
    return "+".join(own) or params["method"]


def labels_of(settings: Sequence[Params], chosen: Sequence[Collection[str]]) -> list[str]:
    """`chosen` are the keys that the user set for each. The others only follow from those."""
    names = list(map(name_of, settings))
    chosen_anywhere = set().union(*chosen)
    keys = sorted(
        {key for params in settings for key in params},
        key=lambda key: (key in _MADE_BY, key not in chosen_anywhere, key not in _TELLING, key),
    )
    labels = []
    for name, params, own_choices in zip(names, settings, chosen, strict=True):
        same_task = [other for other in settings if other["env.id"] == params["env.id"]]
        same_name = [other for other, its in zip(settings, names, strict=True) if its == name]
        shown = [key for key in ("env.id", "env.features") if _varies(settings, key)]
        for key in keys:
            if key in shown or key in _IN_THE_NAME or key not in params:
                continue
            is_protocol = key.startswith(_PROTOCOL) and key in chosen_anywhere
            is_a_class = key in CLASSES and ":" in params[key]
            if (
                ((is_protocol or key in _SOFTWARE) and _varies(same_task, key))
                or (key in own_choices and not is_a_class and _varies(settings, key))
                or (key in chosen_anywhere and _varies(same_name, key))
            ):
                shown.append(key)
        # Whatever else is needed to tell it from others of its name.
        for key in keys:
            if _count(same_name, [*shown, key]) > _count(same_name, shown):
                shown.append(key)
        shown += _changed_files(params, same_task, shown)
        labels.append(" ".join([name, *(_said(key, params, same_task) for key in shown)]))
    return labels


def labels_across_tasks(
    settings: Sequence[Params], chosen: Sequence[Collection[str]], whole_labels: Sequence[str]
) -> list[str]:
    """The same for one method on every task. Its defaults differ between tasks, so only what the
    user has set counts. Two that are still alike on a task keep their `whole_labels`."""
    labels = []
    for params, own_choices in zip(settings, chosen, strict=True):
        shown = [
            key
            for key in sorted(set(own_choices) & params.keys() - {*_IN_THE_NAME, *_IN_A_CELL})
            if _varies(settings, key) and not (key in CLASSES and ":" in params[key])
        ]
        labels.append(" ".join([name_of(params), *(_said(key, params, ()) for key in shown)]))
    places = [(params["env.id"], label) for params, label in zip(settings, labels, strict=True)]
    return [
        whole.replace(f" env.id={place[0]}", "") if places.count(place) > 1 else place[1]
        for place, whole in zip(places, whole_labels, strict=True)
    ]


def _changed_files(params: Params, same_task: Sequence[Params], shown: list[str]) -> list[str]:
    """Such as a data file that the task opens, if another row read another version of it."""
    if not _MADE_BY.keys().isdisjoint(shown):
        return []
    own = params.get("made_by.opened", "").split(" ")
    for other in same_task:
        pairs = zip(own, other.get("made_by.opened", "").split(" "), strict=False)
        if any(ours and theirs and ours != theirs for ours, theirs in pairs):
            return ["made_by.opened"]
    return []


def _count(settings: Sequence[Params], keys: Sequence[str]) -> int:
    return len({tuple(params.get(key) for key in keys) for params in settings})


def _varies(settings: Sequence[Params], key: str) -> bool:
    return len({params[key] for params in settings if key in params}) > 1


def _said(key: str, params: Params, others: Sequence[Params]) -> str:
    if key in _MADE_BY:
        versions = list(dict.fromkeys(other.get(key) for other in others))  # oldest first
        return f"({_MADE_BY[key]}, version {1 + versions.index(params.get(key))})"
    return f"{key.removeprefix('plugin.kwargs.')}={params.get(key)}"
