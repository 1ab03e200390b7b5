"""`saferl doctor --explain`: a key's value, and where that came from."""

from collections.abc import Iterator
from pathlib import Path

from saferl_core.common.errors import SaferlError, did_you_mean
from saferl_core.common.settings import AUTO
from saferl_core.config.params import Params
from saferl_core.config.reading import DEFAULTS, parse, read_yaml
from saferl_core.config.resolve import settled
from saferl_core.rollout.factory import describe


def explain(key: str) -> Iterator[str]:
    if key not in DEFAULTS:
        raise SaferlError(f"{key} is not a key of params.yaml.{did_you_mean(key, DEFAULTS)}")
    written = parse(read_yaml(Path("params.yaml")))
    run, given = (
        settled(written, describe(written.env, logs=written.sample.files)),
        written.flat()[key],
    )
    section, _, name = key.rpartition(".")
    prefix = f"{section}." if section else ""
    fields = type(dict(Params().sections())[prefix]).model_fields
    yield f"{key} is {run[key]}: {fields[name].description}"
    steps = run.origins(key) if DEFAULTS[key] == AUTO else [("saferl's default", DEFAULTS[key])]
    if given != DEFAULTS[key]:
        steps.append(("params.yaml", given))
    if key == "method" and given == AUTO:
        steps = [(f"auto, as {run.why_this_method}", run[key])]
    elif given != DEFAULTS[key] == run.written(key):
        steps.append(("its default, as the key has no effect here", run[key]))
    elif not steps or steps[-1][1] != run[key]:
        steps.append(("a rule on the task and the other keys", run[key]))
    yield from (f"  {value!s:<12} from {where}" for where, value in steps)
