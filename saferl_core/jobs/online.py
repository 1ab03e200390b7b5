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
from saferl_core.datasets.history import beside_history
from saferl_core.datasets.parquet import HEADER_KEY, Header, write_transitions
from saferl_core.datasets.replay import Replay
from saferl_core.datasets.transitions import Transitions
from saferl_core.envs.interface import Envs
from saferl_core.jobs.imagining import Imagining
from saferl_core.jobs.milestones import Milestones
from saferl_core.jobs.shielding import shield_source
from saferl_core.jobs.stage import hardware_of
from saferl_core.learners.experience import Experience
from saferl_core.learners.penalties import make_penalty
from saferl_core.learners.registry import LEARNERS
from saferl_core.rollout import actors
from saferl_core.rollout.collector import Collector
from saferl_core.rollout.seeds import Purpose
from saferl_core.runtime.job import Curve, Job
from saferl_core.safety.source import Online
from saferl_core.safety.twin.refits import Refits


class OnlineTraining(Job):
    resumable = (
        "rng",
        "agent",
        "shield",
        "collector",
        "experience",
        "learner",
        "refitter",
        "imagining",
        "milestones",
        "curve",
    )
    unit = "steps"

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
        self.collector = Collector(envs, params.seed, Purpose.TRAINING)
        self.replay = Replay(task, settings.buffer, envs.count, rng)
        penalty, hardware = make_penalty(params.penalty, self._risk), hardware_of(params)
        self.experience = Experience(
            task, self.replay, penalty, settings, params.shield, hardware, rng
        )
        self.learner = LEARNERS[settings.learner](params, self.experience)
        agent = Agent(task, self.learner.pilot, safety, ShieldSpec.of(params.shield))
        self.agent, self.refitter = agent.to(hardware.device), None
        if safety is not None:
            ratios = settings.critic_update_ratio, settings.recovery_update_ratio
            self.refitter = shield_source(params, task).refitter(
                Online(
                    agent,
                    self.replay,
                    offline,
                    pretrained,
                    rng,
                    *ratios,
                    settings.observation_noise,
                    settings.steps,
                    settings.refit_lag,
                )
            )
        if agent.history > task.history:
            raise SaferlError(
                f"The saved model reads its last {agent.history} actions. To train with it, set "
                f"env.history to {agent.history}."
            )
        self.imagining = None
        if (imagined := self.experience.imagined) is not None:
            assert isinstance(self.refitter, Refits)
            self.imagining = Imagining(params, self.refitter, self.replay, imagined, rng)
        self.shield = agent.shield
        self.milestones = Milestones(agent, validation_envs, settings, params.seed)

        random = actors.RandomActor(task.actions, envs.count, 1, rng)
        warmup = settings.warmup if settings.warm_start == NO_FILE else 0

        def propose(view: actors.View) -> actors.Decision:
            return random(view) if self.done < warmup else self.learner.act(view)

        self._actor = actors.noisy(
            actors.shielded(propose, agent, exploring=True),
            *(task.actions, rng, settings.observation_noise, settings.action_noise),
        )

    @property
    def done(self) -> int:
        return self.collector.steps

    def advance(self) -> None:
        # Nothing may hold up a real machine in an episode, so it learns and logs between them.
        real = self._params.env.real
        steps = self.collector.step(
            self._actor, self.total - self.done, None if real else self._learn
        )
        self.collector.require_a_safe_step()
        remembered = beside_history(self.agent.task, steps, self.collector.shown.history)
        self.learner.observe(self.collector.rows, remembered)
        if self.finished:
            self.replay.truncate_open_episodes()
        if steps.ended.all() if real else self.finished:
            self._learn()
        if self.agent.shield is not None:
            self.curve.note({"intervention_rate": float(steps.intervened.mean())})
        if real and not (self.finished or steps.ended.all()):
            return
        validation = self.milestones.reach(self.done)
        if validation or self.curve.due(self.done):
            self.curve.mark(self.done, self._standing() | validation)

    def wants_checkpoint(self, due: bool) -> bool:
        return not self.collector.running.any() if self._params.env.real else due

    def after_restore(self) -> None:
        if not self.collector.envs.resumable:
            self.replay.truncate_open_episodes()
            self.collector.abandon()

    def save(self, folder: Path) -> dict[str, Any]:
        """Write the outputs, and return the totals."""
        header, episodes = Header.of(self.agent.task), self.collector.log.table()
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
            "validation_violations": self.milestones.violations if known else None,
            **(self.refitter.save(folder) if self.refitter else {}),
        }

    def _learn(self) -> None:
        steps = max(0, self.replay.added - self._params.online.warmup)
        if self.imagining is not None and steps:
            actor = actors.shielded(self.learner.act, self.agent, exploring=True)
            self.curve.note(self.imagining.catch_up(actor))
        for diagnostics in self.learner.catch_up(steps, self.replay.added / self.total):
            self.curve.note(diagnostics)
        if self.refitter is not None:
            self.curve.note(self.refitter.catch_up(steps))

    def _standing(self) -> dict[str, float]:
        log, values = self.collector.log, {}
        recent = log.table()["return"][-max(20, self.collector.envs.count) :]
        if len(recent):
            values["return"] = float(recent.mean())
        if self.agent.task.has_cost:
            values["violations"] = log.violations
        if len(recent) and not self._params.env.violation_ends_episode:
            values["cost"] = float(log.table()["cost"][-len(recent) :].mean())
        if len(recent) and "stalls" in log.names:
            values["stall_rate"] = float((log.table()["stalls"][-len(recent) :] > 0).mean())
        if self._params.penalty.type != "none":
            values["multiplier"] = self.experience.penalty.multiplier
        return values

    def _risk(self, obs: Tensor, action: Tensor) -> Tensor:
        if self.agent.safety is None:
            raise SaferlError("There is no safety critic to read the risk from. Run dvc repro.")
        return self.agent.safety.risk(obs, action)
