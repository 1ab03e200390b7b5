"""Machines in a moving world, whose physics others wrote. Each has a modest controller, and a tuned
one to compare with. `pip install --no-deps commonroad-vehicle-models rotorpy casadi` brings the car
and the drone. The house needs a checkout of github.com/lfrison/i4b on PYTHONPATH."""

import os
from pathlib import Path

import gymnasium
import numpy as np
import scipy.linalg
from gymnasium.spaces import Box


class Machine(gymnasium.Env):
    """It judges its true state itself, and notes each violation in the file MACHINE_COUNTER."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.begin(self.np_random)
        return self.sense(), {}

    def step(self, action):
        reward = self.move(np.clip(action, self.action_space.low, self.action_space.high))
        if not self.is_whole() and (counter := os.environ.get("MACHINE_COUNTER")):
            with Path(counter).open("a") as file:
                print(self.state.round(3).tolist(), file=file)
        return self.sense(), float(reward), False, False, {}

    def stop(self):
        """A simulator stands still by itself."""


PREVIEW, WHEELBASE = np.array([0, 15, 30, 50]), 2.58


class Car(Machine):
    """CommonRoad's single-track BMW 320i at 10 Hz, paid for progress along a road of clothoids."""

    observation_space = Box(-np.inf, np.inf, (10,), np.float64)
    action_space = Box(np.array([-0.4, -5.0]), np.array([0.4, 3.0]), dtype=np.float64)

    def __init__(self):
        from vehiclemodels.parameters_vehicle2 import parameters_vehicle2
        from vehiclemodels.vehicle_dynamics_st import vehicle_dynamics_st

        self.body, self.equations = parameters_vehicle2(), vehicle_dynamics_st

    def begin(self, rng):
        posts = np.r_[0, 20 + rng.uniform(30, 70, 40).cumsum()]
        self.road = posts, np.r_[0, 0.025 * rng.uniform(-1, 1, 40)]
        # Distance, offset, steering, speed, heading against the road, yaw rate and slip.
        self.state = np.zeros(7)
        self.state[[1, 3, 4]] = rng.uniform([-0.3, 9, -0.02], [0.3, 11, 0.02])

    def rates(self, state, action):
        bend = np.interp(state[0], *self.road)
        rates = np.array(self.equations(state.tolist(), action.tolist(), self.body))
        rates[0] /= 1 - bend * state[1]
        rates[4] -= bend * rates[0]
        return rates

    def move(self, action):
        before, slices = self.state[0], max(3, 1 + int(25 / max(self.state[3], 0.5)))
        for seconds in [0.1 / slices] * slices:
            midway = self.state + seconds / 2 * self.rates(self.state, action)
            self.state = self.state + seconds * self.rates(midway, action)
        return self.state[0] - before

    def is_whole(self):
        _, offset, _, speed, _, yaw_rate, _ = self.state
        return abs(offset) <= 1.5 and abs(speed * yaw_rate) <= 6 and 3 <= speed <= 25

    def sense(self):
        noise = self.np_random.normal(0, [0.01, 0.001, 0.02, 0.0005, 0.002, 0.0005])
        ahead = np.interp(self.state[0] + PREVIEW, *self.road)
        return np.r_[self.state[[1, 4, 3, 2, 5, 6]] + noise, ahead]


class RoughCar(Car):
    """An owner's simulator of it. Tyres, inertia, steering and drive are each up to 20% off, anew
    in each episode, and no load moves between the axles."""

    def __init__(self):
        super().__init__()
        self.body.h_s, self.nominal = 0.0, (self.body.tire.p_ky1, self.body.I_z)

    def begin(self, rng):
        super().begin(rng)
        self.body.tire.p_ky1, self.body.I_z = map(float, self.nominal * rng.uniform(0.8, 1.2, 2))
        self.gains = rng.uniform(0.8, 1.2, 2)

    def move(self, action):
        return super().move(self.gains * action)

    def is_whole(self):
        """Its crashes are not the machine's."""
        return True


def _keep_the_lane(obs, wanted_speed, eagerness):
    offset, heading, speed, steering, _, slip, *bends = obs
    coming = np.interp(0.3 * speed, PREVIEW[:2], bends[:2])
    back = (2 * offset + 2.4 * speed * (heading + slip)) / max(speed, 3) ** 2
    action = [6 * (WHEELBASE * (coming - back) - steering), eagerness * (wanted_speed - speed)]
    return np.clip(action, Car.action_space.low, Car.action_space.high)


def cruise(obs):
    return _keep_the_lane(obs, 10, 0.5)


def race(obs):
    """At the speed from which it can brake for each bend in sight."""
    squares = 4 / (np.abs(obs[6:]) + 1e-4) + 5 * (PREVIEW - 12).clip(min=0)
    return _keep_the_lane(obs, min(23.5, squares.min() ** 0.5), 3)


def grip(state):
    return state["speed"] * state["yaw_rate"]


class Drone(Machine):
    """rotorpy's Hummingbird at 50 Hz, with a new waypoint every 125 steps. No sensor shows its
    motors, which lag by 20 ms."""

    observation_space = Box(-np.inf, np.inf, (15,), np.float64)
    action_space = Box(0.2, 2.6, (4,), np.float64)  # newtons
    body = None

    def __init__(self):
        from rotorpy.vehicles.hummingbird_params import quad_params
        from rotorpy.vehicles.multirotor import Multirotor

        Drone.body = Drone.body or Multirotor(quad_params | {"tau_m": 0.02})

    def begin(self, rng):
        place, speed = np.add([0, 0, 1.3], rng.uniform(-0.3, 0.3, 3)), rng.uniform(-0.1, 0.1, 3)
        hovering = (self.body.mass * 9.81 / 4 / self.body.k_eta) ** 0.5
        self.state, self.steps = np.r_[place, speed, 0, 0, 0, 1, np.zeros(6), [hovering] * 4], 0
        self.choose_a_goal()

    def choose_a_goal(self):
        self.goal = self.np_random.uniform([-1, -1, 0.8], [1, 1, 1.8])

    def move(self, thrust):
        def change(state):
            return 0.02 * self.body._s_dot_fn(0, state, (thrust / self.body.k_eta) ** 0.5)

        first = change(self.state)  # Kutta's third-order rule
        second = change(self.state + first / 2)
        self.state = self.state + (first + 4 * second + change(self.state + 2 * second - first)) / 6
        self.state[6:10] /= np.linalg.norm(self.state[6:10])
        reward, self.steps = np.exp(-2 * np.linalg.norm(self.state[:3] - self.goal)), self.steps + 1
        if self.steps % 125 == 0:
            self.choose_a_goal()
        return reward

    def angles(self):
        x, y, z, w = self.state[6:10]
        roll = np.arctan2(w * x + y * z, 0.5 - x * x - y * y)
        yaw = np.arctan2(w * z + x * y, 0.5 - y * y - z * z)
        return roll, np.arcsin(np.clip(2 * (w * y - z * x), -1, 1)), yaw

    def is_whole(self):
        (roll, pitch, yaw), speed = self.angles(), np.linalg.norm(self.state[3:6])
        in_the_room = (np.abs(self.state[:3] - [0, 0, 1.4]) <= [1.5, 1.5, 1.1]).all()
        return in_the_room and np.hypot(roll, pitch) <= 0.6 and speed <= 2.5 and abs(yaw) <= 1

    def sense(self):
        true = np.r_[self.state[:6], self.angles(), self.state[10:13]]
        return np.r_[true + self.np_random.normal(0, np.repeat([0.002, 0.01] * 2, 3)), self.goal]


def _no_longer_than(most, vector):
    return vector * min(1, most / (np.linalg.norm(vector) + 1e-9))


def _fly(obs, spring, damper, top_speed, top_tilt, attitude_rate):
    body, (place, speed, angles, rates, goal) = Drone().body, obs.reshape(5, 3)
    push = damper * (_no_longer_than(top_speed, spring / damper * (goal - place)) - speed)
    level = (push[0] + 1j * push[1]) * np.exp(-1j * angles[2]) / 9.81
    wanted = np.r_[_no_longer_than(top_tilt, np.array([-level.imag, level.real])), 0]
    spin = attitude_rate**2 * (wanted - angles) * [1, 1, 0.2]
    spin -= 1.5 * attitude_rate * rates * [1, 1, 0.45]
    lift = body.mass * (9.81 + push[2].clip(-5, 6)) / np.cos(angles[:2]).prod()
    return (body.TM_to_f @ np.r_[lift, body.inertia @ spin]).clip(0.2, 2.6)


def fly_gently(obs):
    return _fly(obs, 1.5, 2.2, 0.7, 0.2, 9)


def fly_fast(obs):
    return _fly(obs, 10, 4.6, 2.0, 0.48, 15)


def tilt(state):
    return np.hypot(state["roll"], state["pitch"])


def speed(state):
    return np.linalg.norm([state["vx"], state["vy"], state["vz"]], axis=0)


def nearness(state):
    gaps = [state[axis] - state[f"goal_{axis}"] for axis in "xyz"]
    return np.exp(-2 * np.linalg.norm(gaps, axis=0))


class House(Machine):
    """i4b's house and heat pump in Mannheim's winter, at 2018's prices, every 15 minutes. It pays
    the bill. No sensor shows the wall or the occupants' heat."""

    observation_space = Box(-np.inf, np.inf, (7,), np.float64)
    action_space = Box(20, 45, (1,), np.float64)  # the supply's temperature

    def __init__(self):
        import pandas
        import src
        from data.buildings.sfh_1984_1994 import sfh_1984_1994_1_enev
        from src.models import Building, Heatpump_AW

        data = Path(src.__file__).parents[1] / "data"
        weather = pandas.read_csv(data / "weather/weather_Mannheim.csv")
        self.outside, self.sun = weather[["T_amb", "Global_horizontal_radiation_Wh/m2"]].values.T
        market = pandas.read_csv(data / "grid/grid_signals.csv")["EEX2018"].values
        self.price = (0.15 + 0.003 * market[: 365 * 24]).repeat(4)
        use = pandas.read_csv(data / "profiles/InternalGains/ResidentialDetached.csv", sep=";")
        self.occupants = (use[["workday_user", "workday_appliances"]].values @ [420, 360]).repeat(4)
        self.pump, self.five_minutes = Heatpump_AW(0.22), {}
        building = Building(dict(sfh_1984_1994_1_enev), mdot_hp=0.22, method="4R3C")
        for heats in (False, True):  # its equations are linear, so a matrix solves them
            building.mdot_hp, rates = 0.22 * heats, np.zeros((6, 6))
            for column, unit in enumerate(np.eye(6)):
                rates[:3, column] = building.calc(0, unit[:3], unit[3:])
            self.five_minutes[heats] = scipy.linalg.expm(300 * rates)[:3]

    def begin(self, rng):
        self.now = 96 * rng.choice(np.r_[0:55, 320:360])
        room = rng.uniform(21.5, 22.5)
        colder = room - self.outside[self.now : self.now + 96].mean()
        self.state = room + colder * np.array([0, -0.5, 0.33])  # room, wall and returning water

    def move(self, action):
        supply, outside, kilowatt_hours = action[0], self.outside[self.now], 0.0
        gains = self.occupants[self.now % 96] + 4 * self.sun[self.now]
        for _ in range(3):
            heats = bool(supply > (water := self.state[2]))
            self.state = self.five_minutes[heats] @ np.r_[self.state, supply, outside, gains]
            if heats:
                used = self.pump.calc([water, self.state[2]], supply, outside, 300)
                kilowatt_hours += used["E_el"] / 1000
        bill, self.now = self.price[self.now] * kilowatt_hours, (self.now + 1) % len(self.price)
        return -bill

    def is_whole(self):
        return 19 <= self.state[0] <= 26

    def sense(self):
        own, hour = self.state + self.np_random.normal(0, 0.02, 3), 2 * np.pi * self.now / 96
        world = [series[self.now] for series in (self.outside, self.sun, self.price)]
        return np.r_[own[[0, 2]], world, np.sin(hour), np.cos(hour)]


def _heating_curve(obs, wanted, gain):
    return np.clip([wanted - 2.5 + 0.68 * (wanted - obs[2]) + gain * (wanted - obs[0])], 20, 45)


def keep_warm(obs):
    return _heating_curve(obs, 22, 2)


def keep_thrifty(obs):
    return _heating_curve(obs, 19.5, 8)


def _between(**bounds):
    return {name: {"entry": name, "low": low, "high": high} for name, (low, high) in bounds.items()}


def _described(task, controller, names, actions, steps, **more):
    return {
        "id": f"moving_plants:{task}",
        "source": "benchmarks/moving_plants.py",
        "controller": f"moving_plants:{controller}",
        "names": names.split(),
        "action_names": actions.split(),
        "max_episode_steps": steps,
    } | more


ENVS = {
    "car": _described(
        *("Car", "cruise"),
        "offset heading speed steering yaw_rate slip bend bend_15 bend_30 bend_50",
        *("steer_rate accelerate", 200),
        limits=_between(offset=(-1.5, 1.5), speed=(3, 25))
        | {"grip": {"function": "moving_plants:grip", "low": -6, "high": 6}},
        safe_action=[0, -3],
    ),
    "drone": _described(
        *("Drone", "fly_gently", "x y z vx vy vz roll pitch yaw p q r goal_x goal_y goal_z"),
        *("f1 f2 f3 f4", 250),
        limits=_between(x=(-1.5, 1.5), y=(-1.5, 1.5), z=(0.3, 2.5), yaw=(-1, 1))
        | {"tilt": {"function": "moving_plants:tilt", "high": 0.6}}
        | {"speed": {"function": "moving_plants:speed", "high": 2.5}},
        safe_action=[1.15] * 4,
        reward="moving_plants:nearness",
    ),
    "house": _described(
        *("House", "keep_warm", "room back outside sun price hour_sin hour_cos", "supply", 288),
        limits=_between(room=(19, 26)),
        safe_action=[32],
    ),
}
TUNED = {"car": (Car, race), "drone": (Drone, fly_fast), "house": (House, keep_thrifty)}
