"""A SAC update beside SBX's and Stable-Baselines3's, at equal size and work, with replay sampling.

taskset -c 0 python -m benchmarks.update_speed [--widths 256 128]

JAX uses every core that it sees, hence `taskset`. SBX comes from `pip install sbx-rl`.
"""

import argparse
import math
from importlib.util import find_spec

import torch

from benchmarks.baseline import sb3_updates, sbx_updates, seconds_each
from saferl_core.config.reading import parse, with_values
from saferl_core.config.resolve import resolve
from saferl_core.nn.compute import cpu_has_bfloat16
from saferl_core.rollout.factory import describe, make_envs
from saferl_core.runtime.process import prepared
from saferl_core.training.in_simulator import SimulatorTraining

AS_THEIRS = {
    "method": "sac",
    "env.id": "benchmarks.baseline:Noise",
    "env.source": "benchmarks",
    "online.warmup": 5000,
    "online.normalize_observations": False,
    "sac.n_step": 1,
}
TOGETHER = 10  # updates, as SBX gets


def our_updates(values):
    written = parse(with_values({}, values))
    task = describe(written.env)
    params = resolve(written, task)
    envs = make_envs(task, params.env, params.online.envs)
    job = SimulatorTraining(params, None, envs, None, None, None)
    while job.done < params.online.warmup:
        job.advance()

    def repeat(count):
        for _ in range(count // TOGETHER):
            owed = job.learner.updates + TOGETHER
            job.learner.catch_up(math.ceil(owed / params.sac.update_ratio), 0.0)
        if params.device == "cuda":
            torch.cuda.synchronize()

    return repeat


def contenders(width, actor_interval):
    found = {"Stable-Baselines3": sb3_updates(width=width)}  # its actor learns in each update
    if find_spec("sbx"):
        found["SBX"] = sbx_updates(width, actor_interval)
    values = AS_THEIRS | {"sac.width": width, "sac.actor_interval": actor_interval}
    eager = values | {"runtime.compile": False, "bfloat16": "never"}
    compiled = eager | {"runtime.compile": True}
    found["saferl, eager"] = our_updates(eager)
    found["saferl, compiled"] = our_updates(compiled)
    if cpu_has_bfloat16():
        found["saferl, compiled, bfloat16"] = our_updates(compiled | {"bfloat16": "always"})
    if torch.cuda.is_available():
        found["Stable-Baselines3, GPU"] = sb3_updates("cuda", width)
        found["saferl, GPU"] = our_updates(eager | {"device": "cuda"})
        found["saferl, GPU, captured"] = our_updates(compiled | {"device": "cuda"})
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--widths", type=int, nargs="+", default=[256, 128])
    for width in parser.parse_args().widths:
        actor_interval = 1 if width >= 256 else 2
        print(f"Width {width}, with the actor in one update of {actor_interval}:")
        for name, seconds in seconds_each(contenders(width, actor_interval), 60).items():
            print(f"  {name:30}{seconds * 1e3:6.2f} ms")


if __name__ == "__main__":
    with prepared(seed=0):  # as a stage is; all contenders run under it
        main()
