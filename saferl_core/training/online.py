"""The `train_online` job."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from torch import Tensor

from saferl_core.agent.agent import Agent
from saferl_core.agent.networks import bfloat16_products
from saferl_core.agent.storage import save_agent
from saferl_core.common.errors import SaferlError
from saferl_core.datasets.parquet import HEADER_KEY, Header, write_transitions
from saferl_core.datasets.transitions import Transitions
from saferl_core.envs.interface import Envs
from saferl_core.learning.experience import Experience
from saferl_core.learning.penalties import make_penalty
from saferl_core.learning.replay import Replay
from saferl_core.pipeline.job import Curve, Job
from saferl_core.rollout import actors
from saferl_core.rollout.collector import Collector
from saferl_core.rollout.seeds import Purpose
from saferl_core.settings.schema import NO_FILE, Params
from saferl_core.training.assembly import make_learner
from saferl_core.training.fine_tuning import FineTuning
from saferl_core.training.hardware import uses_bfloat16
from saferl_core.training.milestones import Milestones


class OnlineTraining(Job):
    resumable = (
        "rng",
        "agent",
        "collector",
        "experience",
        "learner",
        "tuning",
        "milestones",
        "curve",
    )
    unit = "steps"

    def __init__(
        self,
        params: Params,
        agent: Agent,
        envs: Envs,
        validation_envs: Envs,
        offline: Transitions | None = None,
    ) -> None:
        """With `offline` data, the safety model is fine-tuned."""
        self._params, self.agent = params, agent
        settings, task = params.online, agent.task
        self.total, self.curve = settings.steps, Curve(settings.steps)
        self.rng = rng = np.random.default_rng([params.seed, Purpose.TRAINING])
        self.collector = Collector(envs, params.seed, Purpose.TRAINING)
        self.replay = Replay(task, settings.buffer, envs.count, rng)
        penalty = make_penalty(params.penalty, self._risk)
        self.experience = Experience(
            agent, self.replay, penalty, settings, params.shield.intervention_cost
        )
        self.learner = make_learner(params, agent, self.experience)
        self.tuning = (
            None if offline is None else FineTuning(params, agent, self.replay, offline, rng)
        )
        self.milestones = Milestones(agent, validation_envs, settings, params.seed)
        self._bfloat16 = uses_bfloat16(params, getattr(params, settings.learner).width)

        policy = actors.task_actor(agent, exploration=1.0)
        random = actors.RandomActor(task.actions, envs.count, 1, rng)
        warmup = settings.warmup if settings.warm_start == NO_FILE else 0

        def propose(view: actors.View) -> actors.Decision:
            return random(view) if self.done < warmup else policy(view)

        self._actor = actors.noisy(
            actors.shielded(propose, agent, exploring=True),
            *(task.actions, rng, settings.observation_noise, settings.action_noise),
        )

    @property
    def done(self) -> int:
        return self.collector.steps

    def advance(self) -> None:
        steps = self.collector.step(self._actor, self.total - self.done, meanwhile=self._learn)
        self.experience.add(self.collector.rows, steps)
        if self.finished:
            self.replay.truncate_open_episodes()
            self._learn()
        if self.agent.shield is not None:
            self.curve.note({"intervention_rate": float(steps.intervened.mean())})
        validation = self.milestones.reach(self.done)
        if validation or self.curve.due(self.done):
            self.curve.mark(self.done, self._standing() | validation)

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
        }

    def _learn(self) -> None:
        """Updates are owed by the step, so their number does not depend on `online.envs`."""
        steps = max(0, self.replay.added - self._params.online.warmup)
        with bfloat16_products(self._bfloat16):
            while self.learner.updates < self.learner.updates_due(steps):
                self.curve.note(self.learner.update(self.replay.added / self.total))
            if self.tuning is not None:
                self.curve.note(self.tuning.catch_up(steps))

    def _standing(self) -> dict[str, float]:
        log, values = self.collector.log, {}
        recent = log.table()["return"][-max(20, self.collector.envs.count) :]
        if len(recent):
            values["return"] = float(recent.mean())
        if self.agent.task.has_cost:
            values["violations"] = log.violations
        if self._params.penalty.type != "none":
            values["multiplier"] = self.experience.penalty.multiplier
        return values

    def _risk(self, obs: Tensor, action: Tensor) -> Tensor:
        if self.agent.safety is None:
            raise SaferlError("There is no safety critic to read the risk from. Run dvc repro.")
        return self.agent.safety.risk(obs, action)
