"""The online loop in a simulator: parallel environments step while the learner updates."""

from saferl_core.training.online import OnlineTraining


class SimulatorTraining(OnlineTraining):
    def advance(self) -> None:
        collector = self.collector
        # The task policy proposes, and the shield may overrule it.
        collector.send(self._actor, at_most=self.total - self.done)
        self._learn()
        steps = collector.receive()
        self._store(collector.rows, steps, collector.shown)
        if self.finished:
            self.replay.truncate_open_episodes()
            self._learn()
            self._try_the_agent(is_final=True)
        self._log_progress()
