"""Frozen sensors that must be caught, and odd but sound ones that must raise no alarm.

python -m benchmarks.sensors [--seeds 30] [--plants]

A cart's sensors are checked as a machine's are in `evaluate`: after 600 steps of its controller
with dither, it plays 30 episodes under another controller. With --plants, the sound sensors are
those of each benchmark's plant, under a controller that is disturbed ever more.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.outside_plants import ENVS
from benchmarks.plants import PLANTS, simulator
from saferl_core.common.task import Actions, Limit, Part, Task
from saferl_core.config.reading import read_yaml
from saferl_core.datasets.past import without_past
from saferl_core.datasets.transitions import Transitions
from saferl_core.hardware.sensors import SensorCheck
from saferl_core.rollout.actors import RandomActor
from saferl_core.rollout.controller import Controller
from saferl_core.rollout.seeds import Purpose

STEPS, TICK = 40, 0.02
PLANT_STEPS, DITHERS = 1500, (0.1, 0.3, 0.6, 0.0)
ENCODERS = {"env": ENVS["encoders"] | {"window": 3}}  # which saferl demands for it
SOUND = ("coarse", "coarse at rest", "wraps", "saturates", "end stop", "every fourth")
FREEZES = ("for good", "until each reset", "both sensors")


class Cart:
    def __init__(self, kind, rng):
        self.kind, self.rng, self.frozen = kind, rng, {}

    def reset(self):
        self.place, self.speed, self.steps = self.rng.uniform(-0.8, 0.3), 0.0, 0
        return self.sense(anew=True)

    def step(self, push):
        self.steps += 1
        self.speed += 0.1 * (push - 0.5 * self.speed)
        self.place += 0.1 * self.speed
        if self.kind == "end stop" and self.place < -0.9:
            self.place, self.speed = -0.9, 0.0
        return self.sense()

    def sense(self, anew=False):
        place, speed, noise = self.place, self.speed, self.rng.normal(size=2)
        obs = np.array([place, speed, 3 * place])
        if self.kind == "wraps":
            obs[2] = (6 * place + np.pi) % (2 * np.pi) - np.pi
        elif self.kind == "saturates":
            obs[2] = min(1 - place + 0.01 * noise[0], 1.9)
        elif self.kind == "every fourth" and self.steps % 4:
            obs = self.obs
        elif self.kind not in ("end stop", "every fourth"):
            obs[:2] = TICK * np.round(obs[:2] / TICK + noise * (self.kind != "coarse at rest"))
            obs[2] = 0
        if anew and self.kind == "until each reset":
            self.frozen = {entry: obs[entry] for entry in self.frozen}
        obs[list(self.frozen)] = list(self.frozen.values())
        self.obs = obs
        return np.float32(obs)


def first_alarm(kind, seed):
    """Its words, or None."""
    rng = np.random.default_rng(seed)
    task = Task(
        id="cart",
        family="generic",
        backend="gymnasium",
        parts=(Part(name="obs", size=3),),
        actions=Actions(low=(-1,), high=(1,)),
        max_episode_steps=STEPS,
        violation="limits",
        limits=(Limit(name="wall", entry=0, high=1),),
        history=1,
        wraps=((2, 2 * np.pi),) * (kind == "wraps"),
    )
    cart, check, rows = Cart(kind, rng), SensorCheck(task), []
    freeze_at, goal = rng.integers(15 * STEPS, 44 * STEPS), rng.choice([-1.5, 0.7])
    for episode in range(45):
        if 0 < episode <= 15:
            columns = map(np.array, zip(*rows, strict=True))
            steps = Transitions.zeros(len(rows), 3, 1)
            steps.obs[:], steps.action[:, 0], steps.next_obs[:], steps.episode[:] = columns
            steps.step[:] = np.arange(len(rows)) % STEPS
            check.learn(steps, varied=episode > 9)
        check.begin((obs := cart.reset())[None])
        for step in range(STEPS):
            if kind in FREEZES and episode * STEPS + step == freeze_at:
                cart.frozen = {entry: obs[entry] for entry in range(1 + (kind == "both sensors"))}
            dither = rng.uniform(-0.3, 0.3) * (0 < episode < 15)
            push = np.clip(2 * (goal * (episode >= 15) - obs[0]) - 2 * obs[1] + dither, -1, 1)
            check.expect(np.float32([[push]]))
            rows.append((obs, push, obs := cart.step(push), episode))
            if fault := check.fault_in(obs[None]):
                return fault.words if kind in SOUND or cart.frozen else None
    return None


def alarms_of(plant, seed):
    """Its steps, and the words of each alarm. The sensor model are learned anew for each
    disturbance."""
    window = plant["env"].get("window", 0)
    bench = simulator(plant, seed, {"env.history": max(window, 1)})
    rng = np.random.default_rng(seed)
    task, controller, seen, alarms = bench.task, Controller(bench.task, bench.env), [], []
    check, random = SensorCheck(task), RandomActor(task.actions, 1, 3, rng)

    def watch(step):
        step = without_past(task, step)
        if not step.step[0]:
            check.begin(step.obs)
        check.expect(step.action)
        seen.append(step)
        if (fault := check.fault_in(step.next_obs)) and not step.violated[0]:
            alarms.append(fault.words)

    with bench.envs(1) as envs:
        for dither in DITHERS:

            def disturbed(view, dither=dither):
                decision = controller(view)
                action = decision.action + dither * (random(view).action - task.actions.middle)
                return decision.overridden(action.clip(task.actions.low, task.actions.high))

            enough = len(seen) + PLANT_STEPS
            while len(seen) < enough:
                bench = replace(bench, seed=bench.seed + 1000)
                bench.play(envs, disturbed, 1, Purpose.SAMPLING, watch)
            steps = Transitions.concatenate(seen)
            check.learn(replace(steps, episode=np.cumsum(steps.step == 0)), varied=True)
    return len(seen), alarms


def plants():
    examples = {name: read_yaml(Path(f"tasks/{name}.yaml")) for name in PLANTS}
    outside = {name: {"env": env} for name, env in ENVS.items()} | {"encoders": ENCODERS}
    for name, plant in (outside | examples).items():
        steps, alarms = alarms_of(plant, 0)
        print(f"{name}: {len(alarms)} alarms in {steps:,} steps", *alarms[:2], flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--plants", action="store_true")
    if (asked := parser.parse_args()).plants:
        plants()
        return
    for kind in (*FREEZES, *SOUND):
        seeds = range(asked.first, asked.first + asked.seeds)
        alarms = list(filter(None, (first_alarm(kind, seed) for seed in seeds)))
        print(f"{kind}: an alarm in {len(alarms)} of {asked.seeds}", *alarms[:2] * (kind in SOUND))


if __name__ == "__main__":
    main()
