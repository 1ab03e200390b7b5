"""What lies between a task and its limits, at any depth of wrappers and batches."""

from collections.abc import Iterator
from typing import Any

import gymnasium

from saferl_core.common.errors import SaferlError
from saferl_core.common.task import Task

# Words in a wrapper's name, and what it then does to a reading.
_DISTORTIONS = {
    "normali": "rescales each reading by running statistics",
    "delayobs": "shows each reading late",
    "maxandskip": "merges several readings",
}
# Gymnasium and safety-gymnasium add these by themselves, and they change no reading.
_HARMLESS = (
    "OrderEnforcing",
    "PassiveEnvChecker",
    "TimeLimit",
    "SafetyTask",
    "FirstCopy",
    "WithSpeed",
)


def layers_of(env: Any) -> Iterator[Any]:
    """From the outside in. Of a batch, its first copy stands for all."""
    while env is not None:
        yield env
        own = vars(env) if hasattr(env, "__dict__") else {}
        if isinstance(
            env, gymnasium.vector.AsyncVectorEnv
        ):  # its environments are in other processes
            yield from layers_of(copy := env.env_fns[0]())
            copy.close()
        inner = own.get("env", own.get("vector", next(iter(own.get("envs") or ()), None)))
        env = inner if hasattr(inner, "step") and inner is not env else None


def time_limit_of(env: Any) -> int | None:
    stated = [
        getattr(owner, name, None)
        for layer in layers_of(env)
        for owner, name in (
            (getattr(layer, "spec", None), "max_episode_steps"),
            (layer, "_max_episode_steps"),
            (layer, "max_episode_steps"),
        )
    ]
    return min((steps for steps in stated if isinstance(steps, int) and steps > 0), default=None)


def users_wrappers(env: Any) -> tuple[str, ...]:
    kinds = gymnasium.Wrapper | gymnasium.vector.VectorWrapper
    names = (type(layer).__name__ for layer in layers_of(env) if isinstance(layer, kinds))
    return tuple(name for name in names if name not in _HARMLESS)


def require_true_readings(env: Any, task: Task) -> None:
    """A limit must be judged on what really happened, and a return be the task's own."""
    layers = list(layers_of(env))
    for layer in layers:
        own = getattr(layer, "__dict__", {})
        if own.keys() & {"obs_rms", "return_rms"} and own.get("_update_running_mean", True):
            raise SaferlError(
                f"{task.id} is wrapped in {type(layer).__name__}, which rescales by running "
                "statistics. No saved agent would have them, and no limit or return could be "
                "judged. Remove that wrapper, as saferl scales by itself."
            )
    watched = [limit for limit in task.limits if limit.info is None]
    if not watched:
        return
    for layer in layers[:-1]:
        name = "normali" if hasattr(layer, "obs_rms") else type(layer).__name__.lower()
        for word, does in _DISTORTIONS.items():
            if word in name and "reward" not in name and "action" not in name:
                raise _refusal(task, type(layer).__name__, does)
    changing = [
        layer
        for layer in layers
        if isinstance(
            layer, gymnasium.ObservationWrapper | gymnasium.vector.VectorObservationWrapper
        )
    ]
    if changing and isinstance(space := env.observation_space, gymnasium.spaces.Box):
        for limit in (limit for limit in watched if limit.entry is not None):
            low, high = (edge.flat[limit.entry or 0] for edge in (space.low, space.high))
            if (limit.low is None or low >= limit.low) and (
                limit.high is None or high <= limit.high
            ):
                does = f"keeps the reading from ever passing the limit {limit.name}"
                raise _refusal(task, type(changing[0]).__name__, does)


def _refusal(task: Task, wrapper: str, does: str) -> SaferlError:
    return SaferlError(
        f"{task.id} is wrapped in {wrapper}, which {does}, so its limits cannot be judged. Remove "
        "that wrapper, as saferl scales readings by itself, or limit a raw value in `info`."
    )
