"""The `sample` section."""

from collections.abc import Iterator
from typing import Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from saferl_core.common.host import memory_problem
from saferl_core.common.settings import (
    NO_FILE,
    EnvCount,
    Idle,
    Problems,
    Run,
    Settings,
    Share,
    Text,
    auto,
    key,
)

FRAME_SIZE = 128  # pixels a side, for frames that are stored as data
GENTLE_EPISODES = 9  # of a controller: one calm, and the others with dither
CRASH_SAMPLING_KEYS = (
    "sample.steps sample.episodes sample.violations sample.horizon sample.episode_limit "
    "sample.envs sample.actions sample.model sample.exploration sample.random_share sample.hold "
    "sample.feedback_share sample.action_noise sample.last sample.keep_share sample.absorbing "
    "sample.frames"
)


def _wanted_for_itself(run: Run) -> bool:
    asked_for = any(
        run[f"sample.{name}"] for name in ("episodes", "violations", "absorbing", "frames")
    )
    return asked_for or run["sample.actions"] != "random"


def _kind(run: Run, _: None) -> str:
    if run.needs_critic and not run.source.needs_crashes:
        return "gentle" if run["pretrain.warm_start"] == NO_FILE else "none"
    return "crashes" if run.needs_critic or _wanted_for_itself(run) else "none"


def _steps(run: Run, usual: int) -> int:
    if run["sample.kind"] != "crashes":
        if run["sample.kind"] == "none" or run["sample.files"] != NO_FILE:
            return 0
        return GENTLE_EPISODES * run.task.max_episode_steps if run["env.controller"] else 1500
    if episodes := run["sample.episodes"]:
        return int(episodes * (run["sample.horizon"] or run.task.max_episode_steps))
    asked_for = any(run[f"sample.{name}"] for name in ("violations", "absorbing", "frames"))
    return usual if asked_for or (run.task.has_cost and run["sample.files"] == NO_FILE) else 0


def _envs(run: Run, usual: int) -> int:
    """Few enough that each plays several whole episodes."""
    return (
        1
        if run["sample.kind"] == "gentle"
        else int(max(1, min(usual, run["sample.steps"] // (4 * run.task.max_episode_steps))))
    )


def _last(run: Run, usual: int) -> int:
    needs_whole_episodes = run["sample.episodes"] or run["sample.absorbing"]
    return usual if run.task.has_cost and not needs_whole_episodes else 0


def action_noise_problem(run: Run, section: str) -> tuple[bool, str]:
    return (
        bool(run.task.actions.choices) and run[f"{section}.action_noise"] > 1,
        f"With discrete actions, {section}.action_noise is the chance of a random one. "
        "Keep it within 1.",
    )


class SampleSettings(Settings):
    kind: Literal["gentle", "crashes", "none"] = auto(
        "gentle (a twin's first steps), crashes (as the keys below say) or none", rule=_kind
    )
    files: Text = key(NO_FILE, "your own data, a file or a folder; set `steps` to sample as well")
    steps: NonNegativeInt = auto("summed over environments", _steps)
    episodes: PositiveInt | None = key(None, "whole episodes to take, in place of `steps`")
    violations: PositiveInt | None = key(None, "stop at this many, within `steps`")
    horizon: PositiveInt | None = key(
        None, "with `episodes`: also write a time-major batch of this length"
    )
    episode_limit: PositiveInt | None = key(None, "cut sampled episodes at this length")
    envs: EnvCount = auto("parallel environments", _envs)
    actions: Literal["random", "task", "recovery", "mixed"] = key(
        "random", "random, task, recovery, or mixed (the saved policy and random)"
    )
    model: Text = key(NO_FILE, "the saved agent or shield that acts")
    exploration: NonNegativeFloat = key(1.0, "0: its deterministic action; 1: a draw from it")
    random_share: Share = key(0.5, "with mixed actions: the share of turns that are random")
    hold: PositiveInt = auto("mean steps for which a random action, or a turn, is held")
    feedback_share: Share = auto(
        "of random episodes: these follow a random linear controller instead"
    )
    action_noise: NonNegativeFloat = key(
        0.0, "in half-ranges; for discrete actions, the chance of a random one"
    )
    last: NonNegativeInt = auto(
        "keep this many steps before each violation; 0 keeps everything", _last
    )
    keep_share: Share = key(0.05, "with `last`: the share of the other steps to keep")
    absorbing: bool = key(False, "also write the data with absorbing states")
    frames: bool = key(False, "also write camera frames")

    def problems(self, run: Run) -> Problems:
        yield (
            not run.task.has_cost and bool(self.violations or self.last),
            f"sample.violations and sample.last look for violations, but {run.task.id} reports no "
            "cost. Set env.violation.",
        )
        yield (
            self.actions != "random" and self.model == NO_FILE,
            f"sample.actions {self.actions} needs a saved agent. Point sample.model at one.",
        )
        yield (
            bool(self.horizon and not self.episodes),
            "sample.horizon needs sample.episodes, the size of the batch.",
        )
        yield (
            bool(self.horizon and self.last),
            "sample.last cuts episodes, and sample.horizon needs them whole. Drop one of the two.",
        )
        yield (
            bool(self.episodes and self.violations),
            "sample.episodes and sample.violations are rival ways to stop. Set one to null.",
        )
        yield (
            self.kind == "gentle" and not run.task.limit_names,
            "sample.kind gentle keeps away from env.limits, and there are none. Set some.",
        )
        yield action_noise_problem(run, "sample")
        kept = self.steps * (min(1, self.keep_share + 0.1) if self.last else 1)
        yield memory_problem(
            kept * (run.task.row_bytes + self.frames * 3 * FRAME_SIZE**2),
            "The sampled data",
            "Lower sample.steps" + (", or turn sample.frames off." if self.frames else "."),
        )

    def idle(self, run: Run) -> Iterator[Idle]:
        actions = self.actions
        yield Idle(self.kind == "gentle", CRASH_SAMPLING_KEYS, "on a twin's first steps")
        yield Idle(actions == "random", "sample.model sample.exploration", "with random actions")
        yield Idle(actions != "mixed", "sample.random_share", "unless sample.actions is mixed")
        yield Idle(
            actions in ("task", "recovery"),
            "sample.hold sample.feedback_share",
            "without random actions",
        )
        yield Idle(not self.last, "sample.keep_share", "when sample.last is 0")
        yield Idle(bool(self.episodes), "sample.steps", "when sample.episodes is set")
