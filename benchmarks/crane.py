"""A machine that is paid for progress and has no speed sensors, with two controllers."""

import numpy as np
from gymnasium.spaces import Box

from benchmarks.moving_plants import Machine

PERIOD, ROPE, TROLLEY, LOAD, FRICTION = 0.1, 1.5, 10.0, 4.0, 4.0  # s, m, kg, kg, N s/m
MOST_FORCE, NEAR, BONUS, GOAL_STEPS = 20.0, 0.1, 0.05, 70


class Crane(Machine):
    """A gantry crane. It earns the distance that its load gains on the goal, and a bonus there."""

    observation_space = Box(-np.inf, np.inf, (3,), np.float64)
    action_space = Box(-MOST_FORCE, MOST_FORCE, (1,), np.float64)

    def begin(self, rng):
        self.state = np.array([rng.uniform(-1, 1), rng.uniform(-0.02, 0.02), 0, 0])
        self.steps, self.goal = 0, rng.uniform(-1.5, 1.5)

    def move(self, force):
        before = self.distance()
        for _ in range(10):
            _, swing, speed, spin = self.state
            sine, cosine = np.sin(swing), np.cos(swing)
            push = force[0] - FRICTION * speed + LOAD * sine * (ROPE * spin**2 + 9.81 * cosine)
            acceleration = push / (TROLLEY + LOAD * sine**2)
            turning = -(acceleration * cosine + 9.81 * sine) / ROPE - 0.02 * spin
            self.state[2:] += PERIOD / 10 * np.array([acceleration, turning])
            self.state[:2] += PERIOD / 10 * self.state[2:]
        reward, self.steps = _pay(before, self.distance()), self.steps + 1
        if self.steps % GOAL_STEPS == 0:
            self.goal = self.np_random.uniform(-1.5, 1.5)
        return reward

    def distance(self):
        return _distance(*self.state[:2], self.goal)

    def is_whole(self):
        return abs(self.state[0]) <= 2 and abs(self.state[1]) <= 0.3

    def sense(self):
        return np.r_[self.state[:2] + self.np_random.normal(0, 0.0002, 2), self.goal]


def _distance(x, swing, goal):
    return np.abs(x + ROPE * np.sin(swing) - goal)


def _pay(before, after):
    return before - after + BONUS * np.exp(-np.square(after / NEAR))


def progress(state):
    goal = state["previous_goal"]
    before = _distance(state["previous_x"], state["previous_swing"], goal)
    return _pay(before, _distance(state["x"], state["swing"], goal))


class Controller:
    """It drives at a capped speed, which it takes from two readings, and damps the swing."""

    def __init__(self, eagerness, top_speed, speed_gain, swing_gain):
        self.gains, self.last = (eagerness, top_speed, speed_gain, swing_gain), None

    def reset(self):
        self.last = None

    def __call__(self, obs):
        (x, swing, goal), (eagerness, top_speed, speed_gain, swing_gain) = obs, self.gains
        speed, self.last = 0.0 if self.last is None else (x - self.last) / PERIOD, x
        wanted = np.clip(eagerness * (goal - x), -top_speed, top_speed)
        force = speed_gain * (wanted - speed) + swing_gain * swing
        return np.clip([force], -MOST_FORCE, MOST_FORCE)


creep = Controller(0.4, 0.25, 15, 0)
hurry = Controller(0.9, 1.5, 75, 160)  # by a random search

ENV = {
    "id": "benchmarks.crane:Crane",
    "source": "benchmarks",
    "controller": "benchmarks.crane:creep",
    "names": ["x", "swing", "goal"],
    "action_names": ["force"],
    "max_episode_steps": 3 * GOAL_STEPS,
    "limits": {
        "rail": {"entry": "x", "low": -2, "high": 2},
        "swing": {"entry": "swing", "low": -0.3, "high": 0.3},
    },
}
