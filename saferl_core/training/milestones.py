"""Periodic evaluation during training, and the agents that are kept along the way."""

import copy
from pathlib import Path

import numpy as np
import torch

from saferl_core.agent.agent import Agent
from saferl_core.agent.storage import save_agent
from saferl_core.envs.interface import Envs
from saferl_core.learners.iql.settings import IqlSettings
from saferl_core.learners.settings import OnlineSettings
from saferl_core.rollout.actors import shielded, task_actor
from saferl_core.rollout.playing import play
from saferl_core.rollout.seeds import Purpose


class Milestones:
    resumable = ("evaluations", "snapshots", "violations", "best_score", "kept")

    def __init__(
        self,
        agent: Agent,
        envs: Envs | None,
        settings: OnlineSettings | IqlSettings,
        total: int,
        seed: int,
    ) -> None:
        """They are spread evenly over `total` steps or updates."""
        self._total = max(total, 1)
        self._agent, self._envs, self._settings, self._seed = agent, envs, settings, seed
        self.evaluations = self.snapshots = self.violations = 0
        self.best_score: list[float] | None = None
        self.kept: dict[str, dict[str, np.ndarray]] = {}

    def reach(self, steps: int) -> dict[str, float]:
        """Do whatever is due by now. Returns the evaluation's figures, if there was one."""
        settings, figures = self._settings, {}
        while self.snapshots < steps * settings.snapshots // self._total:
            self.snapshots += 1
            self._keep(f"snapshot_{self.snapshots}")
        while self.evaluations < steps * settings.evaluations // self._total:
            self.evaluations += 1
            figures = self._evaluate()
        return figures

    def consider(self, violation_rate: float, mean_return: float) -> None:
        """The best agent is the safest; return only breaks ties."""
        score = [-violation_rate, mean_return]
        if self.best_score is None or score >= self.best_score:
            self.best_score = score
            self._keep("best")

    def save(self, folder: Path) -> None:
        agent = copy.deepcopy(self._agent)
        for name, weights in self.kept.items():
            agent.load_state_dict({key: torch.from_numpy(value) for key, value in weights.items()})
            save_agent(agent, folder / f"{name}.safetensors")

    def _evaluate(self) -> dict[str, float]:
        actor = shielded(task_actor(self._agent), self._agent)
        count = self._settings.evaluation_episodes
        assert self._envs is not None
        episodes = play(self._envs, actor, count, self._seed, Purpose.VALIDATION)
        self.violations += int(episodes["violations"].sum())
        rate, mean = float((episodes["violations"] > 0).mean()), float(episodes["return"].mean())
        self.consider(rate, mean)
        known = {"validation_violation_rate": rate} if self._agent.task.has_cost else {}
        return {"validation_return": mean, **known}

    def _keep(self, name: str) -> None:
        self.kept[name] = {k: v.cpu().numpy().copy() for k, v in self._agent.state_dict().items()}
