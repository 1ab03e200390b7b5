"""Draws docs/safe_region.png. From the checkout: python -m benchmarks.safe_region"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from matplotlib.figure import Figure

from saferl_core.api import load_shield, run

CART = {
    "id": "tests.toys:GuardedCart",
    "source": "tests",
    "controller": "tests.toys:park",
    "limits": {"wall": {"entry": 0, "low": -3, "high": 1}},
    "max_episode_steps": 60,
}
QUICK = {"iql": {"updates": 0}, "evaluate": {"episodes": 0}, "runtime": {"tracking": False}}


def main():
    place, speed = np.meshgrid(np.linspace(-3.1, 1.1, 200), np.linspace(-0.5, 3, 200))
    obs, thrust = np.column_stack([place.ravel(), speed.ravel()]), np.ones((place.size, 1))
    figure = Figure(figsize=(7, 3.4), layout="constrained")
    ax = figure.subplots()
    with TemporaryDirectory() as folder:
        for label, steps, colour in (
            ("after 1,800 steps", 1800, "#c6dbef"),
            ("first fit", 0, "#2171b5"),
        ):
            online = {"steps": steps, "warmup": 120}
            run(
                QUICK | {"env": CART, "online": online, "critic": {"twin": {"refits": [600]}}},
                folder,
            )
            shield = load_shield(Path(folder, "data/train_online/shield.safetensors"), unfit=True)
            allowed = ~shield.filter(obs, thrust, 0 * thrust[:, None]).intervened
            ax.contourf(place, speed, allowed.reshape(place.shape), [0.5, 1.5], colors=[colour])
            ax.plot([], [], "s", color=colour, label=label)
    braking = np.linspace(0, 2.8)
    ax.plot(1 - braking**2 / 2, braking, "--", color="#b2182b", label="the last moment to brake")
    ax.axvline(1, color="#b2182b", label="the wall")
    ax.set(xlabel="place", ylabel="speed")
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig("docs/safe_region.png", dpi=100)


if __name__ == "__main__":
    main()
