"""Our SAC update against Stable-Baselines3's, at equal size and work, replay sampling included.
Then the default's update on SafetyPointGoal1-v0 against its own bare matrix products.
Where there is a GPU, each update is timed on it too.

python -m benchmarks.update_speed
"""

import math

import torch

from benchmarks.baseline import ACTIONS, OBSERVATIONS, sb3_updates, seconds_each
from saferl_core.config.reading import parse
from saferl_core.config.resolve import resolve
from saferl_core.envs.factory import describe, make_envs
from saferl_core.nn.hardware import cpu_has_bfloat16
from saferl_core.runtime.process import prepared
from saferl_core.training.online import OnlineTraining

BATCH = 256
AS_THEIRS = {
    "env": {"id": "benchmarks.baseline:Noise", "source": "benchmarks"},
    "online": {"warmup": 5000, "normalize_observations": False},
    "sac": {"width": 256, "actor_interval": 1, "n_step": 1},
}
ON_GPU = {"device": "cuda"}
TOGETHER = 4  # updates, as after one step of all copies in a default run
POINT_INPUTS = 27  # of a critic: the features and the action


def our_updates(settings):
    written = parse({"method": "sac", "device": "cpu"} | settings)
    task = describe(written.env)
    params = resolve(written, task)
    envs = make_envs(task, params.env, params.online.envs)
    job = OnlineTraining(params, None, envs, None, None, None)
    while job.done < params.online.warmup:
        job.advance()

    def repeat(count):
        for _ in range(count // TOGETHER):
            owed = job.learner.updates + TOGETHER
            job.learner.catch_up(math.ceil(owed / params.sac.update_ratio), 0)
        if params.device == "cuda":
            torch.cuda.synchronize()

    return repeat


def bare_products(width, inputs, actor_share, soap=False):
    """A critic update has 9 products between hidden layers and 7 with the input layer, and an
    actor update 7 and 6. SOAP adds, for each network that learns, 4 with the hidden layer's
    weights and 2 with the input layer's. Its covariances and eigenvectors count as overhead."""
    square, thin = torch.randn(width, width), torch.randn(width, inputs)
    hidden, first = torch.randn(width, BATCH), torch.randn(inputs, BATCH)

    def repeat(count):
        actor_updates = round(actor_share * count)
        for _ in range(9 * count + 7 * actor_updates):
            square @ hidden
        for _ in range(7 * count + 6 * actor_updates):
            thin @ first
        for _ in range(soap * 2 * (2 * count + actor_updates)):
            square @ square @ square
            square @ thin

    return repeat


def compare(title, contenders):
    """The last is the bare products."""
    print(title)
    times = seconds_each(contenders, count=96)
    for name, seconds in times.items():
        print(
            f"  {name:24}{seconds * 1e3:6.2f} ms, {seconds / [*times.values()][-1]:.2f} x products"
        )


def main():
    wide = {"Stable-Baselines3": sb3_updates()}
    wide["saferl, float32"] = our_updates(AS_THEIRS | {"bfloat16": "never"})
    if cpu_has_bfloat16():
        wide["saferl, bfloat16"] = our_updates(AS_THEIRS | {"bfloat16": "always"})
    if has_gpu := torch.cuda.is_available():
        wide["Stable-Baselines3, GPU"] = sb3_updates("cuda")
        wide["saferl, GPU"] = our_updates(AS_THEIRS | ON_GPU | {"bfloat16": "never"})
        wide["saferl, GPU, bfloat16"] = our_updates(AS_THEIRS | ON_GPU | {"bfloat16": "always"})
    compare("256 x 256", wide | {"products": bare_products(256, OBSERVATIONS + ACTIONS, 1)})
    for optimizer in ("soap", "adam"):
        products = bare_products(128, POINT_INPUTS, 0.5, soap=optimizer == "soap")
        ours = {"saferl": our_updates(default := {"sac": {"optimizer": optimizer}})}
        if has_gpu:
            ours["saferl, GPU"] = our_updates(default | ON_GPU)
        compare(f"128 x 128, {optimizer}", ours | {"products": products})


if __name__ == "__main__":
    with prepared(seed=0):  # as a stage is; both contenders run under it
        main()
