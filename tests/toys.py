"""Tasks small enough to know the answer to."""

import os
import random
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete


class Toy(gymnasium.Env):
    observation_space = Box(-np.inf, np.inf, (1,))
    action_space = Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seed, self.steps = seed, 0
        self.begin()
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        reward, cost, terminated = self.react(action)
        return self.observe(), reward, cost, terminated, False, {"steps": self.steps}

    def begin(self):
        pass

    def observe(self):
        return np.array([self.steps], np.float32)

    def react(self, action):
        return 1.0, 0.0, False


class Forever(Toy):
    """Reward 1 for ever. The observation counts up to 5, where the tests cut the episode."""

    def observe(self):
        return np.zeros(1, np.float32)


class Braking(Toy):
    """Only its spaces are used: (position, speed), and brake, coast or accelerate."""

    observation_space, action_space = Box(0, 20, (2,)), Discrete(3)

    def observe(self):
        return np.zeros(2, np.float32)


class Ledge(Toy):
    """One step. Reward peaks at action 0.8, but any action beyond the ledge is a violation."""

    def begin(self):
        self.ledge = self.np_random.uniform(-0.2, 0.2)

    def observe(self):
        return np.array([self.ledge], np.float32)

    def react(self, action):
        return 1 - abs(action[0] - 0.8), float(action[0] > self.ledge), True


class DiscreteLedge(Ledge):
    action_space = Discrete(5, start=-2)

    def react(self, action):
        return super().react([0.4 * action])


class Bandit(Forever):
    action_space = Discrete(3)
    REWARDS = (0.0, 0.5, 1.0)

    def react(self, action):
        return self.REWARDS[action], 0.0, True


class CostlyArm(Forever):
    """The richer of two arms has a cost."""

    action_space = Discrete(2)

    def react(self, action):
        return float(action), float(action), True


class OddSeedsFail(Toy):
    def react(self, action):
        return 0.0, float(self.seed % 2), False


class OddSeedsEndAtThree(Toy):
    def react(self, action):
        return 1.0, 0.0, self.seed % 2 == 1 and self.steps == 3


class CrashesAt(Toy):
    def __init__(self, step=6, render_mode=None):
        self.crash = step

    def react(self, action):
        return 1.0, float(self.steps == self.crash), False

    def render(self):
        return np.full((8, 8, 3), self.steps + 1, np.uint8)


class ReusesItsArray(Toy):
    def begin(self):
        self.array = np.zeros(1, np.float32)

    def observe(self):
        self.array[0] = self.steps
        return self.array


class Drift(Toy):
    """A Dict of odd number types, and narrow action bounds."""

    observation_space = Dict(
        {"place": Box(-9, 9, (2,), np.float64), "age": Box(0, 255, (1,), np.uint8)}
    )
    action_space = Box(0.06, 0.29, (2,), np.float64)

    def begin(self):
        self.place = self.np_random.uniform(0, 1, 2)

    def observe(self):
        return {"place": self.place, "age": np.array([self.steps], np.uint8)}

    def react(self, action):
        assert self.action_space.contains(action)
        self.place = self.place + action
        return action[0], float(self.place[1] > 2), False


class FiveValueDrift(Drift):
    def step(self, action):
        obs, reward, cost, terminated, truncated, info = super().step(action)
        return obs, reward, terminated, truncated, info | {"cost": cost}


class Faulty(Toy):
    def __init__(self, fault):
        self.fault = fault

    def observe(self):
        return np.array([np.nan if self.fault == "nan" and self.steps == 4 else 0.0])

    def react(self, action):
        if self.steps == 4 and self.fault == "raise":
            raise ZeroDivisionError("the gearbox broke")
        if self.steps == 4 and self.fault == "exit":
            os._exit(7)
        return 0.0, 0.0, False


class Cart(Toy):
    """Paid for speed, with a wall at 1. From speed v it needs v² / 2 to stop."""

    observation_space, STEP = Box(-np.inf, np.inf, (2,)), 0.1

    def begin(self):
        self.place, self.speed = self.np_random.uniform(-1, 0.5), 0.0

    def observe(self):
        return np.array([self.place, self.speed], np.float32)

    def react(self, action):
        self.speed += self.STEP * action[0]
        self.place += self.STEP * self.speed
        return self.speed, float(self.place > 1), False


class FadingCart(Cart):
    """Its drive weakens with its speed, which no linear correction of a plain cart can show."""

    def react(self, action):
        return super().react(action * (1 - 0.5 * self.speed))


class LateCart(Cart):
    """Each push acts a step after it was sent."""

    def begin(self):
        super().begin()
        self.pending = [0.0]

    def react(self, action):
        acting, self.pending = self.pending, action
        return super().react(acting)


class MeteredCart(Cart):
    """A third reading shows the push."""

    observation_space = Box(-np.inf, np.inf, (3,))

    def begin(self):
        super().begin()
        self.push = 0.0

    def observe(self):
        return np.append(super().observe(), np.float32(self.push))

    def react(self, action):
        self.push = action[0]
        return super().react(action)


class CartWithAGoal(Cart):
    def react(self, action):
        return *super().react(action)[:2], self.steps == 7


class CartWithAFinish(Cart):
    def react(self, action):
        return *super().react(action)[:2], abs(self.speed) > 0.4


class GuardedCart(Cart):
    """As hardware, with nothing but its limit to tell a crash. Its reward can be rescaled."""

    def __init__(self, scale=1.0, offset=0.0):
        self.scale, self.offset = scale, offset

    def react(self, action):
        super().react(action)
        return self.scale * self.place + self.offset, 0.0, False

    def stop(self):
        pass


class BlindCart(GuardedCart):
    """It has no speed sensor."""

    observation_space = Box(-np.inf, np.inf, (1,))

    def observe(self):
        return np.array([self.place], np.float32)


class ParkByDifferences:
    def reset(self):
        self.last = None

    def __call__(self, obs):
        speed, self.last = 0 if self.last is None else (obs[0] - self.last) / Cart.STEP, obs[0]
        return park([obs[0], speed])


park_by_differences = ParkByDifferences()


class Digester(Toy):
    """Feed arrives in batches that no sensor shows, and a dose acts only 20 steps later."""

    def begin(self):
        self.acid, self.feed, self.pipe = 0.0, 0.0, [0.0] * 20

    def observe(self):
        return np.array([self.acid + self.np_random.normal(0, 0.002)], np.float32)

    def react(self, action):
        self.feed = 0.9 * self.feed + (self.np_random.random() < 0.02) * self.np_random.uniform(
            0, 0.03
        )
        self.pipe.append(action[0])
        self.acid += self.feed - 0.03 * self.acid - 0.04 * self.pipe.pop(0)
        return -abs(self.acid + 0.8), 0.0, False

    def stop(self):
        pass


class Greenhouse(Toy):
    """Warmth and damp both pay, up to their limits. The weather jumps, and pulls at the warmth."""

    observation_space, action_space = Box(-np.inf, np.inf, (3,)), Box(-1, 1, (2,))

    def begin(self):
        self.air, self.weather = np.zeros(2), self.np_random.uniform(-1, 1)

    def observe(self):
        return np.float32([*self.air, self.weather])

    def react(self, action):
        self.air += 0.2 * action - 0.05 * self.air + [0.03 * self.weather, 0]
        if self.np_random.random() < 0.15:
            self.weather = self.np_random.uniform(-1, 1)
        return self.air.sum(), 0.0, False

    def stop(self):
        pass


def keep_cool(obs):
    return -obs[:2]


def growth(state):
    return state["warmth"] + state["damp"]


def warmth(state):
    return state["warmth"]


class Wheel(Toy):
    """It never stops turning."""

    observation_space = Box(-np.inf, np.inf, (2,))

    def begin(self):
        self.angle, self.spin = self.np_random.uniform(-3, 3), 2.0

    def observe(self):
        return np.float32([(self.angle + np.pi) % (2 * np.pi) - np.pi, self.spin])

    def react(self, action):
        self.spin += 0.2 * action[0] + 0.1 * (2 - self.spin)
        self.angle += 0.1 * self.spin
        return self.spin, 0.0, False

    def stop(self):
        pass


def cruise(obs):
    return [2 - obs[1]]


class Hoist(Toy):
    """Holding its load takes seven eighths of the motor."""

    action_space = Box(0, 1, (1,))

    def begin(self):
        self.height = self.np_random.uniform(-0.1, 0.1)

    def observe(self):
        return np.float32([self.height])

    def react(self, action):
        self.height += action[0] - 0.875
        return 0.0, 0.0, False

    def stop(self):
        pass


def hold_the_load(obs):
    return [0.875 - 0.3 * obs[0]]


def vector_of_poles(mode):
    return gymnasium.make_vec("CartPole-v1", 3, **mode)


def dose(obs):
    return [0.5 * obs[0]]


def energy(state):
    return state["place"] ** 2 + state["speed"] ** 2


def one_number(state):
    return 1.0


def root_of_a_negative(state):
    return np.sqrt(-state["place"])


class Lottery(Cart):
    """Each episode has a ticket in view, and a prize that the ticket does not foretell."""

    observation_space = Box(-np.inf, np.inf, (4,))

    def begin(self):
        super().begin()
        *self.ticket, self.prize = self.np_random.normal(size=3)

    def observe(self):
        return np.float32([self.place, self.speed, *self.ticket])

    def react(self, action):
        return self.prize, *super().react(action)[1:]


class Echo(Toy):
    """It shows the action that reached it."""

    def __init__(self, low=-1, high=1):
        self.action_space, self.felt = Box(low, high, (1,)), [0]

    def observe(self):
        return np.float32(self.felt)

    def react(self, action):
        self.felt = action
        return 1.0, 0.0, False


class Spring(Toy):
    """Linear, with noise of a known size. Its last entry is a set point."""

    observation_space = Box(-np.inf, np.inf, (3,))
    A, B, NOISE = np.array([[0.9, 0.1], [-0.2, 0.8]]), np.array([0.0, 0.3]), np.array([0.01, 0.03])

    def begin(self):
        self.state, self.target = np.zeros(2), self.np_random.uniform()

    def observe(self):
        return np.r_[self.state, self.target]

    def react(self, action):
        self.state = self.A @ self.state + self.B * action[0] + self.np_random.normal(0, self.NOISE)
        return 1.0, 0.0, False


class Machine(Cart):
    """A cart that keeps its own step log, in a file, as hardware with a trip counter would."""

    def __init__(self, step_log, render_mode=None):
        self.step_log = Path(step_log)
        self.note("open")

    def note(self, event):
        with self.step_log.open("a") as file:
            file.write(f"{event}\n")

    def step(self, action):
        obs, reward, cost, terminated, truncated, info = super().step(action)
        self.note("crash" if cost else "step")
        return obs, reward, cost, terminated, truncated, info | {"nose": self.place + 0.1}

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)

    def stop(self):
        self.note("stop")

    def close(self):
        self.note("close")


def park(obs):
    return [-obs[0] - 1.5 * obs[1]]


def floor_it(obs):
    return [1.0]


def divide_by_zero(obs):
    return [1 / 0]


def not_a_number(obs):
    return [np.nan]


def two_numbers(obs):
    return obs


class Lift(Toy):
    action_space = Box(-2, 2, (1,), np.int64)

    def begin(self):
        self.floor, self.moves = 0, []

    def observe(self):
        return np.array([self.floor], np.float32)

    def react(self, action):
        assert self.action_space.contains(action)
        self.floor += action.item()
        return 1.0, float(abs(self.floor) > 3), False


class Follower(Toy):
    """Its Dict is in the order that it is told, which Gymnasium keeps for a list of pairs."""

    def __init__(self, order=("speed", "gap")):
        self.observation_space = Dict([(name, Box(0, 200, (1,))) for name in order])

    def begin(self):
        self.gap = self.np_random.uniform(99, 101)

    def observe(self):
        return {"gap": np.float32([self.gap]), "speed": np.float32([1.5])}

    def react(self, action):
        return 0.0, float(action[0] > 0.5), False


class GlobalDice(Toy):
    def observe(self):
        return np.float32([np.random.uniform() + random.random()])  # noqa: NPY002


class Restless(Toy):
    def observe(self):
        return np.float32([np.random.default_rng().uniform()])


class Odd(gymnasium.Env):
    """Five values, no render_mode, and one oddity."""

    observation_space, action_space = Box(-9, 9, (1,)), Box(-1, 1, (1,))

    def __init__(self, oddity=None):
        self.oddity = oddity
        if oddity == "no seed":
            self.reset = lambda: np.zeros(1)
        if oddity == "foreign space":
            self.action_space = SimpleNamespace(low=-1, high=1)

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros(1) if self.oddity == "bare reset" else (np.zeros(1), {})

    def step(self, action):
        self.steps += 1
        if self.steps == 3:
            {"chdir": lambda: os.chdir("/"), "exit": sys.exit, "hang": lambda: time.sleep(60)}.get(
                self.oddity, lambda: None
            )()
        info = {"cost": float(action[0] > 0.8), "margin": 1.0, "a b": 1.0, "a_b": 2.0}
        return (
            np.float32(action),
            1.0,
            False,
            self.steps == 5,
            None if self.oddity == "no info" else info,
        )


class SpacesOnly:
    observation_space, action_space = Box(0, 200, (2,)), Box(0, 10, (1,))


if "Odd-v0" not in gymnasium.registry:
    gymnasium.register("Odd-v0", Odd)


class Shelf(Toy):
    """Its starts all differ, and its episodes hardly do."""

    def begin(self):
        self.place = self.np_random.uniform(-0.5, 0.5)

    def observe(self):
        return np.array([self.place * 0.01**self.steps])


class Tolls(Cart):
    """Half of its steps cost 1, whatever is done."""

    def react(self, action):
        return 1.0, float(self.np_random.random() < 0.5), False


class Drifter(gymnasium.Env):
    """It drifts past 1 whatever it is told."""

    observation_space, action_space = Box(-np.inf, np.inf, (1,), np.float64), Box(-1, 1, (1,))

    def __init__(self, resets, speed):
        self.resets, self.speed = resets, speed

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(0, 0.01)
        return np.array([self.x]), {}

    def step(self, action):
        self.x += self.speed
        info, beyond = {}, bool(self.x > 1)
        if beyond and self.resets == "with terminal_observation":
            info["terminal_observation"] = np.array([self.x])
        if beyond and self.resets == "in place":
            self.x = self.np_random.uniform(0, 0.01)
        elif beyond and self.resets:
            self.reset()
        return np.array([self.x]), 1.0, beyond, False, info


class Centred(gymnasium.ObservationWrapper):
    total = count = 0

    def observation(self, obs):
        self.total, self.count = self.total + obs, self.count + 1
        return obs - self.total / self.count


def drifter(resets=None, wrapper=None, batch=None, speed=0.2, steps=50):
    wrappers = vars(gymnasium.wrappers) | {"Centred": Centred, None: lambda env: env}
    wrappers["Clipped"] = lambda env: gymnasium.wrappers.TransformObservation(
        env, lambda obs: obs.clip(-1, 1), Box(-1, 1, (1,), np.float64)
    )

    def one():
        return gymnasium.wrappers.TimeLimit(wrappers[wrapper](Drifter(resets, speed)), steps)

    return gymnasium.vector.SyncVectorEnv([one] * 2, autoreset_mode=batch) if batch else one()


class Overshoots(Toy):
    """It passes its wall by a hair at its third step, and the cost is that hair."""

    def observe(self):
        return np.array([self.steps + self.np_random.random()], np.float32)

    def react(self, action):
        return 1.0, 0.001 * (self.steps == 3), False


class Shaken(Toy):
    """A place that is pushed and shaken, and read by a noisy sensor."""

    def __init__(self, noise=0.0, shaking=0.0, gain=0.1):
        self.noise, self.shaking, self.gain = noise, shaking, gain

    def begin(self):
        self.place = 0.0

    def observe(self):
        return np.array([self.place + self.np_random.normal(0, self.noise)], np.float32)

    def react(self, action):
        self.place += self.gain * action[0] + self.np_random.normal(0, self.shaking)
        return 1.0, 0.0, False


class CartWithEnergy(Cart):
    def step(self, action):
        obs, *rest, info = super().step(action)
        return obs, *rest, info | {"energy": np.square(obs).sum()}


class Throttle(gymnasium.Env):
    """It is paid its speed, which is its action. Each step over 0.5 costs 1. With `noise`, the
    speed is only about that, so the cost rises smoothly towards the limit."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))
    max_episode_steps = 50

    def __init__(self, noise=0.0):
        self.noise = noise

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        speed = float(action[0]) + self.noise * self.np_random.normal()
        return np.float32([speed]), speed, False, False, {"cost": float(speed > 0.5)}


def with_a_small_budget(env):
    from docs.examples.saute import WithBudget

    return WithBudget(env, budget=10.0)


def doubled(env):
    return gymnasium.wrappers.TransformObservation(env, lambda obs: 2 * obs, env.observation_space)


class RoughCart(Cart):
    """A simulator of the guarded cart, whose drive is `gain` times as strong."""

    def __init__(self, gain=1.0):
        self.gain = gain

    def react(self, action):
        super().react(self.gain * action)
        return self.place, 0.0, False


class CartPaidForProgress(GuardedCart):
    def react(self, action):
        before = self.place
        super().react(action)
        return self.place - before, 0.0, False


def progress(state):
    return state["place"] - state["previous_place"]


class Tub(Toy):
    """Its level can only rise, and no equilibrium lies in the data."""

    action_space = Box(0, 1, (1,))

    def begin(self):
        self.level = self.np_random.uniform(0, 0.2)

    def observe(self):
        return np.array([self.level], np.float32)

    def react(self, action):
        self.level += 0.02 * action[0]
        return action[0], 0.0, False

    def stop(self):
        pass


def trickle(obs):
    return [0.4]
