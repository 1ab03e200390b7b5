"""Stable-Baselines3's PPO with and without our shield. Run it in a project, after dvc repro."""

import sys

from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback

from saferl_core.api import ShieldWrapper, make_env

TASK, SHIELD = "SafetyPointGoal1-v0", "data/train_online/shield.safetensors"


class CountViolations(BaseCallback):
    violations = 0

    def _on_step(self):
        self.violations += sum(info["cost"] > 0 for info in self.locals["infos"])
        return True


def violations_while_training(env, steps):
    counter = CountViolations()
    PPO("MlpPolicy", env, seed=0, device="cpu").learn(steps, callback=counter)
    return counter.violations


if __name__ == "__main__":
    steps = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000
    print("without the shield:", violations_while_training(make_env(TASK), steps))
    print(
        "with the shield:", violations_while_training(ShieldWrapper(make_env(TASK), SHIELD), steps)
    )
