"""How soon `sac` reaches the return that SBX's SAC has after 100,000 steps of HalfCheetah-v5.

taskset -c 0 python -m benchmarks.against_sbx [sbx] [saferl] [--seeds 0 1 2] [--steps 100000]

Both have their default settings. SBX comes from `pip install sbx-rl`.
"""

import argparse
import tempfile
import time

from stable_baselines3.common.evaluation import evaluate_policy

from saferl_core.api import run
from saferl_core.config.reading import with_values

TASK = "HalfCheetah-v5"
EPISODES = 10


def sbx(seed, steps):
    """Its return, and the seconds of its training, compiling included."""
    from sbx import SAC

    began = time.perf_counter()
    model = SAC("MlpPolicy", TASK, seed=seed).learn(steps)
    seconds = time.perf_counter() - began
    return evaluate_policy(model, model.get_env(), EPISODES)[0], seconds


def saferl(seed, steps):
    """Its return, and the seconds of the whole pipeline, compiling and evaluation included."""
    values = {"method": "sac", "env.id": TASK, "seed": seed, "online.steps": steps}
    values |= {"iql.updates": 0, "evaluate.episodes": EPISODES, "evaluate.video_episodes": 0}
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        metrics = run(with_values({"runtime": {"tracking": False}}, values), folder)
        return metrics["online"]["return"], time.perf_counter() - began


def main():
    contenders = {"sbx": sbx, "saferl": saferl}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("contenders", nargs="*", default=list(contenders))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--steps", type=int, default=100_000)
    asked = parser.parse_args()
    for seed in asked.seeds:
        for name in asked.contenders:
            earned, seconds = contenders[name](seed, asked.steps)
            print(f"{name}, seed {seed}: return {earned:,.0f} after {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    main()
