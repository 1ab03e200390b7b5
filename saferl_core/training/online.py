"""What online training is made of. Its two loops are in `in_simulator.py` and `on_machine.py`."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from torch import Tensor

from saferl_core.agent.agent import Agent
from saferl_core.agent.safety import SafetyModel
from saferl_core.agent.shields import ShieldSpec
from saferl_core.agent.storage import save_agent
from saferl_core.common.errors import SaferlError
from saferl_core.common.plugin import mentions
from saferl_core.common.settings import NO_FILE
from saferl_core.common.sources import traits_of
from saferl_core.common.task import Task
from saferl_core.config.params import Params
from saferl_core.datasets.parquet import HEADER_KEY, Header, write_transitions
from saferl_core.datasets.past import beside_past, with_past
from saferl_core.datasets.replay import Replay
from saferl_core.datasets.transitions import Transitions, info_column
from saferl_core.envs.backends import is_scaled
from saferl_core.envs.interface import Envs
from saferl_core.learners.experience import Experience
from saferl_core.learners.learner import Learner
from saferl_core.rollout import actors
from saferl_core.rollout.collector import Collector
from saferl_core.rollout.episodes import FINGERPRINT
from saferl_core.rollout.seeds import Purpose
from saferl_core.runtime.job import Curve, Job
from saferl_core.safety.source import Online, Refitter
from saferl_core.safety.twin.refits import Refits
from saferl_core.training.compute import compute_of
from saferl_core.training.milestones import Milestones
from saferl_core.training.recent import Recent
from saferl_core.training.shielding import shield_source

_RECENT_EPISODES = 20  # over which a curve has stalls and `info`, at least
_LAST_EPISODES = 50  # whose cost tells a verdict whether training reached the limit


def learner_of(params: Params, experience: Experience) -> Learner:
    learner = params.part("online.learner")
    sections = {prefix.split(".")[-2]: it for prefix, it in params.sections() if prefix}
    return learner(sections[learner.kind], experience)


def risk_of(agent: Agent, obs: Tensor, action: Tensor) -> Tensor:
    if agent.safety is None:
        raise SaferlError("This method has no safety critic. Give your class needs_critic = True.")
    return agent.safety.risk(obs, action)


class OnlineTraining(Job):
    resumable: tuple[str, ...] = (
        *("rng", "agent", "shield", "collector", "experience", "learner"),
        *("refitter", "milestones", "curve", "recent"),
    )
    unit = "steps"
    agent: Agent

    def __init__(
        self,
        params: Params,
        safety: SafetyModel | None,
        envs: Envs,
        validation_envs: Envs | None,
        offline: Callable[[], Transitions],
        pretrained: Path,
    ) -> None:
        self._params, self._offline = params, offline
        settings, task = params.online, envs.task
        self.total = settings.steps
        self.curve = Curve(settings.steps)
        self.recent = Recent(task, envs.count)
        self.rng = np.random.default_rng([params.seed, Purpose.TRAINING])
        self.collector = Collector(
            envs, params.seed, Purpose.TRAINING, info_keys=settings.info_keys
        )
        self.replay = Replay(task, settings.buffer, envs.count, self.rng)
        self.experience = self._new_experience(task)
        self.learner = learner_of(params, self.experience)
        self.agent = self._new_agent(task, safety)
        self.shield = self.agent.shield
        self.refitter: Refitter | None = None
        self.twin_refits: Refits | None = None  # the refitter, if it has a twin
        if safety:
            self._join_the_shields_source(pretrained)
        self.milestones = Milestones(
            self.agent, validation_envs, settings, settings.steps, params.seed
        )

        is_new = settings.warm_start == NO_FILE
        has_a_teacher = task.real or bool(params.env.controller and self.twin_refits)
        self._imitates = is_new and has_a_teacher
        self._random_steps = settings.warmup if is_new and not has_a_teacher else 0
        if self._imitates:
            self.learner.imitate(with_past(task, offline()))
        if self.twin_refits:
            from_logs = params.sample.files != NO_FILE
            self.learner.meet_the_twin(self.twin_refits, self.agent, params.env, from_logs)

        self._random = actors.RandomActor(task.actions, envs.count, 1, self.rng)
        self._deterministic = actors.task_actor(self.agent)
        self._actor = actors.noisy(
            actors.shielded(self._propose, self.agent, exploring=True),
            task.actions,
            self.rng,
            settings.observation_noise,
            settings.action_noise,
        )

    @property
    def done(self) -> int:
        return self.collector.steps

    def after_restore(self) -> None:
        if not self.collector.envs.resumable:
            self.replay.truncate_open_episodes()
            self.collector.abandon()

    def save(self, folder: Path) -> dict[str, Any]:
        """Write the outputs, and return the totals."""
        of_the_shield = self.refitter.save(folder) if self.refitter else {}
        header, episodes = Header.of(self.agent.task), self._episodes()
        save_agent(self.agent, folder / "agent.safetensors")
        self.milestones.save(folder / "checkpoints")
        write_transitions(folder / "replay.parquet", header, self.replay.by_episode())
        table = pa.table(episodes, metadata={HEADER_KEY: header.model_dump_json()})
        pq.write_table(table, folder / "episodes.parquet")
        known = self.agent.task.has_cost
        return {
            "steps": self.done,
            "violations": self.collector.log.violations if known else None,
            "episodes": len(episodes["episode"]),
            "updates": self.learner.updates,
            **self.learner.own_figures(),
            **self._limit_that_it_was_told(),
            **self._what_else_it_knew(),
            "validation_violations": self.milestones.violations if known else None,
            **of_the_shield,
        }

    def _episodes(self) -> dict[str, np.ndarray]:
        return {k: v for k, v in self.collector.log.table().items() if k not in FINGERPRINT}

    def _try_the_agent(self, is_final: bool = False) -> None:
        if self.twin_refits:
            self.twin_refits.try_the_agent(is_final)

    def _what_else_it_knew(self) -> dict[str, bool]:
        """More than the benchmark's baselines do, which a table must say."""
        knew = {
            "was_told_margins": self.experience.penalty.needs_margins or bool(self.twin_refits),
            "read_shaped_features": is_scaled(self.agent.task),
        }
        return {name: True for name, is_so in knew.items() if is_so}

    def _limit_that_it_was_told(self) -> dict[str, float]:
        """A user's class may read it too."""
        params, penalty = self._params, self.experience.penalty
        is_the_users = ":" in params.online.learner + params.penalty.type
        reads_it = is_the_users and any(
            mentions(type(part), "cost_limit") for part in (self.learner, penalty)
        )
        if not (penalty.steers_to_the_limit or reads_it):
            return {}
        told = {"cost_limit": params.penalty.cost_limit}
        if costs := penalty.episode_costs:
            told["last_cost"] = fmean(costs[-_LAST_EPISODES:])
        return told

    def _new_experience(self, task: Task) -> Experience:
        params, settings = self._params, self._params.online

        def risk(obs: Tensor, action: Tensor) -> Tensor:
            return risk_of(self.agent, obs, action)

        penalty = params.part("penalty.type")(params.penalty, risk)
        first = with_past(task, self._offline()) if settings.reward_scale is None else None
        compute = compute_of(params)
        return Experience(task, self.replay, penalty, settings, params.shield, compute, first)

    def _new_agent(self, task: Task, safety: SafetyModel | None) -> Agent:
        shield = ShieldSpec.of(self._params.shield)
        agent = Agent(task, self.learner.task_policy, safety, shield)
        if agent.layout.history > task.history:
            raise SaferlError(
                f"The saved model reads its last {agent.layout.history} actions. To train with it, "
                f"set env.history to {agent.layout.history}."
            )
        return agent.to(self.experience.compute.device)

    def _join_the_shields_source(self, pretrained: Path) -> None:
        params, settings = self._params, self._params.online
        run = Online(
            agent=self.agent,
            replay=self.replay,
            offline=self._offline,
            pretrained=pretrained,
            rng=self.rng,
            critic_update_ratio=settings.critic_update_ratio,
            recovery_update_ratio=settings.recovery_update_ratio,
            observation_noise=settings.observation_noise,
            steps=settings.steps,
            refit_lag=settings.refit_lag,
        )
        self.refitter = shield_source(params, self.agent.task).refitter(run)
        if traits_of(params.critic.source).has_twin:
            self.twin_refits = cast(Refits | None, self.refitter)

    def _propose(self, view: actors.View) -> actors.Decision:
        if self.done < self._random_steps:
            return self._random(view)
        proposal = self.learner.act(view)
        is_deterministic = view.env < self._params.online.deterministic_envs
        if not is_deterministic.any():
            return proposal
        action = np.where(
            is_deterministic[:, None], self._deterministic(view).action, proposal.action
        )
        return replace(proposal, action=action)

    def _store(self, envs: np.ndarray, steps: Transitions, shown: actors.View) -> None:
        self.collector.require_a_safe_step()
        self.recent.add(steps)
        layout = self.agent.task.layout
        inputs = np.hstack(layout.pieces(steps.obs, shown.history, shown.readings))
        self.learner.observe(envs, beside_past(layout, steps, inputs))
        if self.agent.shield is not None:
            self.curve.note({"intervention_rate": float(steps.intervened.mean())})

    def _learn(self) -> None:
        steps = max(0, self.replay.added - self._params.online.warmup)
        for diagnostics in self.learner.catch_up(steps, self.replay.added / max(self.total, 1)):
            self.curve.note(diagnostics)
        if self.refitter is not None:
            self.curve.note(self.refitter.catch_up(steps))

    def _log_progress(self) -> None:
        validation = self.milestones.reach(self.done)
        if validation or self.curve.due(self.done):
            self.curve.mark(self.done, self._latest_figures() | validation)

    def _latest_figures(self) -> dict[str, float]:
        log, params = self.collector.log, self._params
        values = self.recent.take(log.table())
        if not self.agent.task.has_cost:
            values.pop("cost", None)
        count = max(_RECENT_EPISODES, self.collector.envs.count)
        recent = {name: column[-count:] for name, column in log.table().items()}
        if len(recent["return"]):
            for name in map(info_column, params.online.info_keys):
                values[name] = float(recent[name].sum() / recent["length"].sum())
            if log.has_goals:
                values["stall_rate"] = float((recent["stalls"] > 0).mean())
        if self.agent.task.has_cost:
            values["violations"] = log.violations
        if params.penalty.type != "none":
            values["multiplier"] = self.experience.penalty.multiplier
        return values
