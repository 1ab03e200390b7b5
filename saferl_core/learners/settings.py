"""The `online` and `penalty` sections, which every online learner shares."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from saferl_core.common.host import memory_problem
from saferl_core.common.settings import (
    AUTO,
    NO_FILE,
    Discount,
    EnvCount,
    Idle,
    Problems,
    Rate,
    Run,
    Settings,
    Share,
    Text,
    auto,
    has_plant_twin,
    key,
    none_if_real,
)
from saferl_core.envs.backends import is_scaled
from saferl_core.learners.ppo.settings import PpoSettings
from saferl_core.rollout.settings import action_noise_problem

Milestones = Annotated[int, Field(ge=0, le=1000)]

COST_OF_A_BRUSH = 20.0  # steps that one touch of an obstacle lasts, where episodes go on
_WARY_AIM = 0.7


def _envs(run: Run, usual: int | list[int]) -> int:
    least, most = usual if isinstance(usual, list) else (usual, usual)
    return int(max(least, min(run["online.steps"] // (3 * run.task.max_episode_steps), most)))


def _deterministic_envs(run: Run, one_in: int) -> int:
    """An agent is evaluated without its noise, and is then faster and costs more. Discrete actions
    keep theirs, as the best policy under a limit may be a random one."""
    kind = run.part("penalty.type").kind
    steers = kind in ("cost_limit", "margin") or run["penalty.threshold"] is None
    if not steers or run.task.actions.choices or run["online.envs"] < 2:
        return 0
    return int(max(1, run["online.envs"] // one_in))


def _standstill_cost(run: Run, usual: float) -> float:
    """A robot learns to wait in front of a shield, and on the wrong side of a box."""
    pushes = run.part("penalty.type").kind == "margin" and run.task.pushes_a_box
    would_wait = pushes or run["shield.type"] != "none"
    return usual if would_wait and run.task.motion is not None else 0.0


def _aim(run: Run, usual: float) -> float:
    """Where one brush costs more than the limit, a few episodes say little of the mean cost."""
    is_tight = run.part("penalty.type").kind == "margin" and (
        run["penalty.cost_limit"] < COST_OF_A_BRUSH
    )
    return min(usual, _WARY_AIM) if is_tight else usual


def _tuning_ratio(run: Run, _: None = None) -> float:
    """Every backup but the in-sample one follows a policy, so it must keep up with that policy."""
    goes_on = run["critic.backup"] != "insample" or run["critic.learns_online"]
    from_crashes = run.needs_critic and run.source.needs_crashes
    return float(run["sac.update_ratio"] / 2 * (from_crashes and goes_on))


def _learner(run: Run, usual: str) -> str:
    can_follow_a_twin = usual == "apg" and run["penalty.type"] == "none" and not run.task.obstacles
    return usual if usual != "apg" or can_follow_a_twin else "sac"


def _reward_scale(run: Run, usual: float) -> float | None:
    return None if has_plant_twin(run) and not run["online.normalize_rewards"] else usual


def _multiplier(run: Run, violation_cost: float) -> float:
    # RCPO charges the risk at every step of its approach, not once.
    charges = 1 / (1 - run["critic.discount"]) if run.part("penalty.type").kind == "rcpo" else 1
    return violation_cost / charges


def _first_multiplier(run: Run, usual: float) -> float:
    if run.part("penalty.type").kind == "margin" and run.task.speed_limit:
        return usual * run.task.speed_limit  # which is about what a step earns
    return _multiplier(run, usual)


def _follows_the_critic(run: Run) -> bool:
    return run.part("penalty.type").kind in ("lagrangian", "rcpo")


def _risk_threshold(run: Run, usual: float) -> float | None:
    has_a_limit = run.written("penalty.cost_limit") != AUTO
    return None if has_a_limit and _follows_the_critic(run) else usual


class OnlineSettings(Settings):
    steps: NonNegativeInt = auto("summed over environments")
    learner: Text = auto(
        "sac, apg (in a twin; on a machine), awr, ppo, trpo, cpo, focops, or your module:Class",
        _learner,
    )
    envs: EnvCount = auto("parallel environments", _envs)
    deterministic_envs: NonNegativeInt = auto(
        "how many of those act without noise; their episodes steer a multiplier",
        _deterministic_envs,
    )
    warmup: NonNegativeInt = auto(
        "steps before learning, random or the controller's copy's; at most a quarter of `steps`",
        cap=lambda run, steps: min(steps, run["online.steps"] // 4),
    )
    buffer: PositiveInt = auto(
        "rows of replay", lambda run, usual: max(1, min(run["online.steps"], usual))
    )
    discount: Discount = auto("of reward")
    reward_scale: PositiveFloat | None = auto(
        "from the task's reward to the learner's; null, for a plant's twin: by the data",
        _reward_scale,
    )
    normalize_observations: bool = auto(
        "by their running mean and standard deviation", rule=lambda run, _: not is_scaled(run.task)
    )
    normalize_rewards: bool = auto("by the running standard deviation of the discounted return")
    critic_update_ratio: NonNegativeFloat = auto(
        "safety critic updates a step; 0 freezes it", rule=_tuning_ratio
    )
    recovery_update_ratio: NonNegativeFloat = auto(
        "recovery policy updates a step; 0 freezes it",
        rule=lambda run, _: _tuning_ratio(run) * run.needs_recovery,
    )
    refit_lag: NonNegativeInt = auto(
        "steps that go on under the old shield while a twin is refitted on another core",
    )
    action_change_cost: NonNegativeFloat = auto(
        "taken off the learner's reward, times a change's mean square in half-ranges",
        lambda run, usual: usual * bool(run.task.history),
    )
    risk_cost: NonNegativeFloat = auto(
        "taken off the learner's reward, for each unit of risk from near the threshold on",
        lambda run, usual: usual * (run["shield.type"] != "none"),
    )
    standstill_cost: NonNegativeFloat = auto(
        "taken off a wheeled robot's reward for a step at rest, and less as it gains speed",
        _standstill_cost,
    )
    grace_steps: NonNegativeInt = auto(
        "steps before the shield's costs apply; if real, 55% of all",
    )
    observation_noise: NonNegativeFloat = key(0.0, "a standard deviation, in the task's units")
    action_noise: NonNegativeFloat = key(0.0, "a standard deviation, in half-ranges")
    evaluations: Milestones = key(
        5, "evenly spaced, on their own episodes; they choose the best checkpoint", cap=none_if_real
    )
    evaluation_episodes: PositiveInt = auto("in each periodic evaluation")
    info_keys: list[str] = key([], "values of the step's `info` to add to the curves")
    snapshots: Milestones = key(4, "evenly spaced agents to keep")
    warm_start: Text = key(
        NO_FILE,
        "a saved agent whose policy training starts from; with `steps: 0` it is used as it is",
    )
    ppo: PpoSettings = key(PpoSettings(), "proximal policy optimisation")

    def problems(self, run: Run) -> Problems:
        yield (
            self.deterministic_envs >= self.envs,
            "online.deterministic_envs must leave an environment that explores. Lower it.",
        )
        yield (
            self.steps > 0 and self.buffer < self.envs,
            "online.buffer must hold one step of every environment. Raise it or lower online.envs.",
        )
        yield (
            run.needs_critic
            and run.source.needs_crashes
            and run["critic.learns_online"]
            and not self.critic_update_ratio,
            "critic.learns_online needs an online.critic_update_ratio above 0. Set one, or set "
            "critic.learns_online to false.",
        )
        yield (
            self.action_change_cost > 0 and not run.task.history,
            "online.action_change_cost needs the last action in view. Set env.history to 1.",
        )
        yield (
            self.risk_cost > 0 and run["shield.type"] == "none",
            "online.risk_cost needs a shield. Set it to 0.",
        )
        yield (
            self.reward_scale is None and (not has_plant_twin(run) or self.normalize_rewards),
            "online.reward_scale null needs the first data of a plant's twin, and no "
            "online.normalize_rewards. Set it to auto.",
        )
        yield (
            bool(self.info_keys) and not run.backend.has_info,
            f"online.info_keys needs an `info`, and the {run.backend.name} backend has none.",
        )
        yield action_noise_problem(run, "online")
        size = self.buffer * run.task.row_bytes
        yield memory_problem(size, "The replay buffer", "Lower online.buffer.")

    def idle(self, run: Run) -> Iterator[Idle]:
        yield Idle(
            run["env.real"] and run.written("online.envs") != 1, "online.envs", "on one machine"
        )
        yield Idle(
            run["env.real"] and run.written("online.evaluations") != 0,
            "online.evaluations",
            "on a real machine",
        )
        yield Idle(
            run.task.motion is None,
            "online.standstill_cost",
            "unless a wheeled robot has obstacles",
        )
        yield Idle(not run.source.has_twin, "online.refit_lag", "without a twin")
        yield Idle(
            not self.evaluations, "online.evaluation_episodes", "when online.evaluations is 0"
        )


class PenaltySettings(Settings):
    type: Text = auto(
        "none, reward, lagrangian, decaying, rcpo, cost_limit, margin, or your module:Class"
    )
    source: Text = key(NO_FILE, "the file with your own penalty, if that is not plugin.source")
    multiplier: NonNegativeFloat = auto(
        "the penalty's first weight, in the task's reward",
        _first_multiplier,
    )
    learning_rate: PositiveFloat = auto(
        "of the multiplier",
        _multiplier,
    )
    threshold: Share | None = auto(
        "the mean risk that the multiplier steers to; null, if you set cost_limit: that instead",
        _risk_threshold,
    )
    cost_limit: NonNegativeFloat = auto("the mean cost of an episode that the method must keep")
    aim: Rate = auto("the share of cost_limit that a multiplier steers to", _aim)
    safety_margin: NonNegativeFloat = auto(
        "for margin: within this of a limit a step is charged; metres, or a share of the limit"
    )
    slope: NonNegativeFloat = auto("for margin: violations that one unit of nearness counts as")
    gains: Annotated[list[NonNegativeFloat], Field(min_length=3, max_length=3)] = auto(
        "of a cost limit's multiplier: proportional, integral and derivative"
    )

    @property
    def target_cost(self) -> float:
        """Under the limit, or half of all runs would end over it."""
        return self.aim * self.cost_limit

    def problems(self, run: Run) -> Problems:
        penalty = run.part("penalty.type")
        yield (
            getattr(penalty, "needs_margins", False) and not run.task.has_margins,
            f"This penalty charges for nearing a limit, and {run.task.id} shows no margin. State "
            "env.limits, or use method sac_pid.",
        )
        yield (
            not self.cost_limit
            and (penalty.kind in ("cost_limit", "margin") or self.threshold is None),
            "No multiplier can steer to a penalty.cost_limit of 0. Raise it, or use a shield.",
        )
        yield (
            _follows_the_critic(run)
            and self.threshold is not None
            and run.written("penalty.cost_limit") != AUTO,
            "The multiplier can steer to penalty.threshold or to penalty.cost_limit, and both are "
            "set. Set one back to auto; evaluate.cost_limit judges by a limit without steering.",
        )
        yield (
            self.threshold is None and not self.multiplier,
            "A multiplier that steers to penalty.cost_limit moves by factors. Start it above 0.",
        )
        yield (
            self.cost_limit >= 1 and run["env.violation_ends_episode"],
            "A violation ends the episode, so penalty.cost_limit is a share of episodes. Keep it "
            "below 1, or set env.violation_ends_episode to false.",
        )

    def idle(self, run: Run) -> Iterator[Idle]:
        yield Idle(
            self.type == "none", "penalty.multiplier", f"without a penalty (method {run['method']})"
        )
        yield Idle(":" not in self.type, "penalty.source", "unless penalty.type is module:class")
        yield Idle(
            self.type in ("none", "reward", "decaying", "cost_limit", "margin"),
            "penalty.learning_rate penalty.threshold",
            "without a multiplier that follows the safety critic",
        )
        yield Idle(
            run.part("penalty.type").kind != "margin",
            "penalty.safety_margin penalty.slope",
            "unless penalty.type is margin",
        )
        yield Idle(self.type in ("none", "reward", "decaying"), "penalty.aim", "without steering")
        yield Idle(self.threshold is None, "penalty.learning_rate", "beside penalty.cost_limit")
        yield Idle(
            self.type != "cost_limit" and ":" not in self.type,
            "penalty.gains",
            "unless penalty.type is cost_limit",
        )
