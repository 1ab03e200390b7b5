"""The online loop: propose, shield, step and learn."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from torch import Tensor

from saferl_core.agent.agent import Agent
from saferl_core.agent.safety import SafetyModel
from saferl_core.agent.shields import ShieldSpec
from saferl_core.agent.storage import save_agent
from saferl_core.common.errors import SaferlError
from saferl_core.common.settings import NO_FILE
from saferl_core.config.params import Params
from saferl_core.datasets.parquet import HEADER_KEY, Header, write_transitions
from saferl_core.datasets.past import beside_past, with_past
from saferl_core.datasets.replay import Replay
from saferl_core.datasets.transitions import Transitions, info_column
from saferl_core.envs.interface import Envs
from saferl_core.learners.apg.learner import Apg
from saferl_core.learners.experience import Experience
from saferl_core.learners.learner import Learner
from saferl_core.learners.standby import Standby
from saferl_core.rollout import actors
from saferl_core.rollout.collector import Collector
from saferl_core.rollout.episodes import FINGERPRINT
from saferl_core.rollout.seeds import Purpose
from saferl_core.runtime.job import Curve, Job
from saferl_core.safety.source import Online, Refitter
from saferl_core.safety.twin.refits import Refits
from saferl_core.training.hardware import hardware_of
from saferl_core.training.milestones import Milestones
from saferl_core.training.recent import Recent
from saferl_core.training.shielding import shield_source

_RECENT_EPISODES = 20  # over which a curve has stalls and `info`, at least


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
        *("refitter", "standby", "milestones", "curve", "recent"),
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
        self._params, settings, task = params, params.online, envs.task
        self.total, self.curve = settings.steps, Curve(settings.steps)
        self.rng = rng = np.random.default_rng([params.seed, Purpose.TRAINING])
        self.collector = Collector(
            envs, params.seed, Purpose.TRAINING, info_keys=settings.info_keys
        )
        self.recent = Recent(task, envs.count)
        self.replay = Replay(task, settings.buffer, envs.count, rng)
        penalty, hardware = (
            params.part("penalty.type")(params.penalty, lambda *given: risk_of(self.agent, *given)),
            hardware_of(params),
        )
        first = with_past(task, offline()) if settings.reward_scale is None else None
        self.experience = Experience(
            task, self.replay, penalty, settings, params.shield, hardware, first
        )
        self.learner = learner_of(params, self.experience)
        agent = Agent(task, self.learner.pilot, safety, ShieldSpec.of(params.shield))
        self.agent, self.shield = agent.to(hardware.device), agent.shield
        if agent.layout.history > task.history:
            raise SaferlError(
                f"The saved model reads its last {agent.layout.history} actions. To train with it, "
                f"set env.history to {agent.layout.history}."
            )
        self.refitter = self._refitter(offline, pretrained) if safety else None
        self.milestones = Milestones(agent, validation_envs, settings, settings.steps, params.seed)
        self._random_steps = settings.warmup if settings.warm_start == NO_FILE else 0
        self.standby: Standby | None = None
        from_logs = params.sample.files != NO_FILE  # which may have another reward
        has_a_teacher = task.real or (params.env.controller and isinstance(self.refitter, Refits))
        if has_a_teacher and settings.warm_start == NO_FILE:
            self.learner.imitate(with_past(task, offline()))
            self._random_steps = 0
            if task.real and self.learner.is_off_policy and not from_logs:
                self.standby = Standby(agent, offline(), envs.count)
        if isinstance(self.learner, Apg):
            assert isinstance(self.refitter, Refits)
            self.learner.enter(self.refitter, agent, params.env, from_logs)
        self._random = actors.RandomActor(task.actions, envs.count, 1, rng)
        self._actor = actors.noisy(
            actors.shielded(self._propose, agent, exploring=True),
            *(task.actions, rng, settings.observation_noise, settings.action_noise),
        )

    @property
    def done(self) -> int:
        return self.collector.steps

    def advance(self) -> None:
        steps = self.collector.step(self._actor, self.total - self.done, self._learn)
        self._remember(self.collector.rows, steps, self.collector.shown)
        if self.finished:
            self._learn()
        self._mark()

    def after_restore(self) -> None:
        if not self.collector.envs.resumable:
            self.replay.truncate_open_episodes()
            self.collector.abandon()

    def save(self, folder: Path) -> dict[str, Any]:
        """Write the outputs, and return the totals."""
        of_the_shield = self.refitter.save(folder) if self.refitter else {}
        header, episodes = Header.of(self.agent.task), self.collector.log.table()
        save_agent(self.agent, folder / "agent.safetensors")
        self.milestones.save(folder / "checkpoints")
        write_transitions(folder / "replay.parquet", header, self.replay.by_episode())
        table = pa.table(episodes, metadata={HEADER_KEY: header.model_dump_json()})
        pq.write_table(table.drop_columns(FINGERPRINT), folder / "episodes.parquet")
        known = self.agent.task.has_cost
        return {
            "steps": self.done,
            "violations": self.collector.log.violations if known else None,
            "episodes": len(episodes["episode"]),
            "updates": self.learner.updates,
            "validation_violations": self.milestones.violations if known else None,
            **of_the_shield,
        }

    def _refitter(self, offline: Callable[[], Transitions], pretrained: Path) -> Refitter | None:
        settings = self._params.online
        run = Online(
            agent=self.agent,
            replay=self.replay,
            offline=offline,
            pretrained=pretrained,
            rng=self.rng,
            critic_update_ratio=settings.critic_update_ratio,
            recovery_update_ratio=settings.recovery_update_ratio,
            observation_noise=settings.observation_noise,
            steps=settings.steps,
            refit_lag=settings.refit_lag,
        )
        return shield_source(self._params, self.agent.task).refitter(run)

    def _propose(self, view: actors.View) -> actors.Decision:
        if self.done < self._random_steps:
            return self._random(view)
        proposal = self.learner.act(view)
        return self.standby.review(view, proposal) if self.standby else proposal

    def _remember(self, rows: np.ndarray, steps: Transitions, shown: actors.View) -> None:
        self.collector.require_a_safe_step()
        self.recent.add(steps)
        layout = self.agent.task.layout
        inputs = np.hstack(layout.pieces(steps.obs, shown.history, shown.readings))
        self.learner.observe(rows, beside_past(layout, steps, inputs))
        if self.agent.shield is not None:
            self.curve.note({"intervention_rate": float(steps.intervened.mean())})
        if self.done >= self.total and rows is self.collector.rows:
            self.replay.truncate_open_episodes()

    def _learn(self) -> None:
        steps = max(0, self.replay.added - self._params.online.warmup)
        for diagnostics in self.learner.catch_up(steps, self.replay.added / self.total):
            self.curve.note(diagnostics)
        if self.refitter is not None:
            self.curve.note(self.refitter.catch_up(steps))

    def _mark(self) -> None:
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
