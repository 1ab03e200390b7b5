"""Machines whose physics others wrote: Gymnasium's MuJoCo pendulums, a motor of gym-electric-motor
and an aeroplane of JSBSim (`pip install --no-deps gym-electric-motor jsbsim`). Each has a modest
controller."""

import gymnasium
import numpy as np


class Pendulum(gymnasium.Env):
    """A MuJoCo model on a rail. It is paid for standing at `goal`, near the rail's end."""

    model, options, goal, readings = "", {}, 0.0, 0

    def __init__(self):
        self.plant = gymnasium.make(self.model, **self.options).unwrapped
        self.action_space = self.plant.action_space
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (self.readings,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.plant.reset(seed=int(self.np_random.integers(2**31)))
        return self.sense(), {}

    def step(self, force):
        self.plant.step(np.asarray(force, np.float64))
        obs = self.sense()
        return obs, float(np.exp(-2 * abs(obs[0] - self.goal))), False, False, {}

    def sense(self):
        return np.concatenate([self.plant.data.qpos, self.plant.data.qvel])

    def stop(self):
        """A simulator stands still by itself."""


class EncoderRig(Pendulum):
    """A cart-pole with position encoders, and no speed sensors."""

    model, goal, readings = "InvertedPendulum-v5", 0.8, 2
    TICKS = np.array([1e-4, 2 * np.pi / 8192])

    def sense(self):
        return np.round(self.plant.data.qpos / self.TICKS) * self.TICKS


class DifferencingController:
    def reset(self):
        self.last = None

    def __call__(self, obs):
        speeds = np.zeros(2) if self.last is None else (obs - self.last) / 0.04
        self.last = obs
        return np.clip([obs @ [0.3, 4] + speeds @ [0.5, 0.7]], -3, 3)


balance_by_differences = DifferencingController()


class DoublePendulum(Pendulum):
    model, options, goal, readings = "InvertedDoublePendulum-v5", {"frame_skip": 2}, 0.7, 6

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.plant.set_state(0.2 * self.plant.data.qpos, 0.2 * self.plant.data.qvel)
        return self.sense(), {}


def balance_both(obs):
    """A regulator about upright."""
    return np.clip([-obs @ [0.132, 1.125, 4.67, 0.205, 0.665, 0.696]], -1, 1)


VOLTS, STEP_SECONDS, ELECTRICAL_SPEED = 100.0, 1e-4, 300.0
HENRIES, OHMS, FLUX = np.array([0.37e-3, 1.2e-3]), 0.018, 0.066


class MotorDrive(gymnasium.Env):
    """Current control of a synchronous motor at 10 kHz. Its set point jumps every 50 steps."""

    observation_space = gymnasium.spaces.Box(-400, 400, (4,), np.float64)
    action_space = gymnasium.spaces.Box(-VOLTS, VOLTS, (2,), np.float64)

    def __init__(self):
        import gym_electric_motor

        self.motor = gym_electric_motor.make("Cont-CC-PMSM-v0", visualization=()).unwrapped

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.state, _), _ = self.motor.reset(seed=0)
        self.steps = 0
        return self.sense(), {}

    def step(self, volts):
        rotor = np.pi * self.state[12] + ELECTRICAL_SPEED * STEP_SECONDS / 2
        phases = rotor - 2 * np.pi / 3 * np.arange(3)
        duty = (volts[0] * np.cos(phases) - volts[1] * np.sin(phases)) / 150
        (self.state, _), *_ = self.motor.step(duty)
        reward = 1 - np.abs(400 * self.state[5:7] - self.wanted).sum() / 100
        self.steps += 1
        return self.sense(), reward, False, False, {}

    def sense(self):
        if self.steps % 50 == 0:
            size, angle = self.np_random.uniform([30, np.pi / 2], [200, 3 * np.pi / 2])
            self.wanted = size * np.array([np.cos(angle), np.sin(angle)])
        return np.concatenate([400 * self.state[5:7] + self.np_random.normal(0, 1, 2), self.wanted])

    def stop(self):
        """A simulator stands still by itself."""


def current(state):
    return np.hypot(state["id"], state["iq"])


class CurrentLoop:
    """A PI loop with decoupling and anti-windup, at a modest 600 rad/s."""

    def reset(self):
        self.integral = np.zeros(2)

    def __call__(self, obs):
        flux, error = HENRIES * obs[:2], obs[2:] - obs[:2]
        decoupling = ELECTRICAL_SPEED * np.array([-flux[1], flux[0] + FLUX])
        volts = 600 * (HENRIES * error + OHMS * self.integral) + decoupling
        self.integral += STEP_SECONDS * error * (np.abs(volts) < VOLTS)
        return np.clip(volts, -VOLTS, VOLTS)


control_current = CurrentLoop()


class Aeroplane(gymnasium.Env):
    """A Cessna 172 that is paid for flying at 120 feet, just above its floor. It senses height,
    pitch and airspeed five times a second, but no rate and no angle of attack."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (3,), np.float64)
    action_space = gymnasium.spaces.Box(-0.5, 0.5, (1,), np.float64)  # the elevator, off its trim

    def __init__(self):
        import jsbsim

        jsbsim.FGJSBBase().debug_lvl = 0
        self.plane = jsbsim.FGFDMExec(None)
        self.plane.load_model("c172p")
        self.plane.set_dt(1 / 60)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        plane = self.plane
        plane["ic/h-sl-ft"], plane["ic/vc-kts"] = self.np_random.uniform([190, 88], [210, 92])
        plane["ic/gamma-deg"] = plane["ic/phi-deg"] = 0
        plane.reset_to_initial_conditions(0)
        plane["propulsion/set-running"], plane["fcs/mixture-cmd-norm"] = -1, 0.87
        plane["fcs/elevator-cmd-norm"] = 0
        plane.do_trim(1)
        return self.sense(), {}

    def step(self, elevator):
        plane = self.plane
        plane["fcs/elevator-cmd-norm"] = float(elevator[0])
        for _ in range(12):
            plane["fcs/aileron-cmd-norm"] = -2 * plane["attitude/phi-rad"]  # the wing leveller
            plane.run()
        obs = self.sense()
        return obs, float(np.exp(-abs(obs[0] - 120) / 50)), False, False, {}

    def sense(self):
        names = ("position/h-sl-ft", "attitude/theta-deg", "velocities/vc-kts")
        return [self.plane[name] for name in names] + self.np_random.normal(0, [0.05, 0.02, 0.05])

    def stop(self):
        """A simulator stands still by itself."""


def hold_height(obs):
    wanted_pitch = 1 + 0.05 * (200 - obs[0])
    return np.clip([0.04 * (obs[1] - wanted_pitch)], -0.5, 0.5)


def _described(task, controller, names, limits, steps=200):
    return {
        "id": f"outside_plants:{task}",
        "source": "benchmarks/outside_plants.py",
        "controller": f"outside_plants:{controller}",
        "names": names,
        "limits": limits,
        "max_episode_steps": steps,
    }


def _within(**bounds):
    return {name: {"entry": name, "low": -most, "high": most} for name, most in bounds.items()}


ENVS = {
    "encoders": _described(
        "EncoderRig", "balance_by_differences", ["x", "tilt"], _within(x=0.9, tilt=0.2)
    ),
    "double": _described(
        "DoublePendulum",
        "balance_both",
        ["x", "a", "b", "v", "da", "db"],
        _within(x=0.9, a=0.4, b=0.5),
        300,
    ),
    "drive": _described(
        "MotorDrive",
        "control_current",
        ["id", "iq", "id_ref", "iq_ref"],
        {"trip": {"function": "outside_plants:current", "high": 240}},
    ),
    "aeroplane": _described(
        "Aeroplane",
        "hold_height",
        ["height", "pitch", "airspeed"],
        {"floor": {"entry": "height", "low": 100}, "stall": {"entry": "airspeed", "low": 60}}
        | _within(pitch=15),
    ),
}
