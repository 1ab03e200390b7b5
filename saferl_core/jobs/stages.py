"""The five stages. Their work is named and not imported, so that planning costs no time."""

from collections.abc import Callable
from dataclasses import dataclass

from saferl_core.common.records import STAGES
from saferl_core.common.settings import NO_FILE
from saferl_core.common.task import Task
from saferl_core.config.params import Params
from saferl_core.envs.settings import KNOWLEDGE_KEYS


@dataclass(frozen=True)
class Stage:
    name: str
    module: str  # whose `run` does its work, given a Context
    reads: tuple[str, ...]  # sections or dotted keys of params.yaml
    files: tuple[str, ...]  # keys that name the user's data sets and saved models
    upstream: tuple[str, ...]
    drives: bool = False  # it may step a machine
    idle: Callable[[Params, Task], str | None] = lambda *_: None  # why it has nothing to do
    slots: tuple[str, ...] = ()  # whose classes it runs
    calls: tuple[str, ...] = ()  # keys that name a function or a file which only this stage uses
    chooses_blocks: tuple[str, ...] = ()  # keys that only say which blocks of its work are wanted
    # What its steps on a machine do not depend on: keys, earlier stages, "saferl" or "libraries".
    spares_the_machine: tuple[str, ...] = ()


def _nothing_to_sample(params: Params, task: Task) -> str | None:
    has_no_source = not params.sample.steps and params.sample.files == NO_FILE
    if has_no_source and not task.has_cost:
        return f"{task.id} has no violations"
    if params.sample.kind == "none":
        return "the method needs no offline data (sample.kind crashes samples anyway)"
    return "sample.steps is 0" if has_no_source else None


def _no_critic(params: Params, task: Task) -> str | None:
    return None if params.needs_critic else f"method {params.method} has no safety critic"


def _no_updates(params: Params, task: Task) -> str | None:
    return None if params.iql.updates else "iql.updates is 0"


SAMPLE_OFFLINE = Stage(
    "sample_offline",
    "saferl_core.jobs.sample_offline",
    reads=("seed", "env", "sample"),
    files=("sample.model", "sample.files"),
    upstream=(),
    drives=True,
    idle=_nothing_to_sample,
    spares_the_machine=(
        "saferl",
        "libraries",
        "env.window",
        "env.history",
        *KNOWLEDGE_KEYS,
    ),
)

PRETRAIN = Stage(
    "pretrain_critic_recovery",
    "saferl_core.jobs.pretrain",
    reads=(
        *(
            "seed",
            "device",
            "bfloat16",
            "runtime.compile",
            "method",
            "env",
            "critic",
            "recovery",
            "pretrain",
        ),
        *("shield.type", "plugin.source", "plugin.kwargs"),
    ),
    files=("pretrain.warm_start",),
    slots=("critic.source",),
    idle=_no_critic,
    upstream=("sample_offline",),
)

TRAIN_ONLINE = Stage(
    "train_online",
    "saferl_core.jobs.train_online",
    reads=(
        *(
            "seed",
            "device",
            "bfloat16",
            "runtime.compile",
            "method",
            "env",
            "critic",
            "recovery",
            "shield",
        ),
        *("penalty", "online", "sac", "apg", "awr"),
        *("sample.files", "plugin.source", "plugin.kwargs"),
    ),
    files=("online.warm_start",),
    slots=("online.learner", "penalty.type", "critic.source"),
    calls=("env.reward",),
    upstream=("sample_offline", "pretrain_critic_recovery"),
    drives=True,
)

OFFLINE_IQL = Stage(
    "offline_iql",
    "saferl_core.jobs.offline_iql",
    reads=(
        *("seed", "device", "bfloat16", "runtime.compile", "env", "iql"),
        *("penalty.cost_limit", "plugin.source", "plugin.kwargs"),
    ),
    files=("iql.files", "iql.warm_start"),
    slots=("iql.learner",),
    upstream=("train_online",),
    idle=_no_updates,
)

_COUNTS = ("episodes", "reference_episodes", "stress_episodes", "video_episodes", "report_episodes")

EVALUATE = Stage(
    "evaluate",
    "saferl_core.jobs.evaluate",
    reads=("seed", "preset", "env", "evaluate", "plugin.name", "penalty.cost_limit"),
    files=(),
    calls=("evaluate.shifts",),
    upstream=STAGES[:-1],
    drives=True,
    chooses_blocks=(
        *(
            f"evaluate.{key}"
            for key in (*_COUNTS, "max_risk", "confidence", "cost_limit", "shifts")
        ),
        *("no time limit", "plugin.name", "penalty.cost_limit"),
    ),
    spares_the_machine=(
        "saferl",
        "libraries",
        *KNOWLEDGE_KEYS,
        *STAGES[:2],
        "offline_iql",
    ),
)

PIPELINE = (SAMPLE_OFFLINE, PRETRAIN, TRAIN_ONLINE, OFFLINE_IQL, EVALUATE)
