"""Machines whose physics others wrote: Gymnasium's MuJoCo pendulums and arm, a motor of
gym-electric-motor, an aeroplane of JSBSim and TCLab's heaters. Each has a modest controller.
`pip install --no-deps gym-electric-motor jsbsim tclab pyserial` brings the last three."""

import contextlib
import random

import gymnasium
import mujoco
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
    """An LQR about upright."""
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


POST, POST_RADIUS = np.array([0.55, -0.25]), 0.1
POSTURE = np.array([-0.3, 0.2, 0.0, -1.0])


class Arm(gymnasium.Env):
    """The four large joints of Pusher's arm, with its wrist held straight. It is paid for bringing
    its tip to a target beside a post, which moves every 100 steps."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (14,), np.float64)
    action_space = gymnasium.spaces.Box(-2, 2, (4,), np.float64)

    def __init__(self):
        self.plant = gymnasium.make("Pusher-v5").unwrapped
        self.plant.model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONTACT)  # no table

    def place(self, angles):
        positions = np.zeros(self.plant.model.nq)
        positions[:4] = angles
        self.plant.set_state(positions, np.zeros(self.plant.model.nv))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place(POSTURE + self.np_random.uniform(-0.1, 0.1, 4))
        self.steps = 0
        return self.sense(), {}

    def step(self, torque):
        data = self.plant.data
        self.plant.do_simulation(np.r_[torque, -data.qpos[4:7] - 0.3 * data.qvel[4:7]], 5)
        mujoco.mj_kinematics(self.plant.model, data)
        reward = np.exp(-8 * np.linalg.norm(data.body("tips_arm").xpos - self.target))
        self.steps += 1
        return self.sense(), float(reward), False, False, {}

    def sense(self):
        if self.steps % 100 == 0:
            self.target = self.np_random.uniform([0.45, -0.75, 0.05], [0.7, -0.4, 0.3])
        data = self.plant.data
        true = np.r_[data.qpos[:4], data.qvel[:4], data.body("tips_arm").xpos]
        noise = self.np_random.normal(0, np.repeat([0.0005, 0.005, 0.0005], [4, 4, 3]))
        return np.r_[true + noise, self.target]

    def stop(self):
        """A simulator stands still by itself."""


def from_the_post(state):
    return np.hypot(state["x"] - POST[0], state["y"] - POST[1])


class SoftReach:
    """A weak spring from tip to target, by the Jacobian, against one that keeps the posture."""

    model = None

    def __call__(self, obs):
        self.model = self.model or Arm()
        self.model.place(obs[:4])
        plant, jacobian = self.model.plant, np.zeros((3, self.model.plant.model.nv))
        mujoco.mj_jacBody(plant.model, plant.data, jacobian, None, plant.data.body("tips_arm").id)
        pull = jacobian[:, :4].T @ (6 * (obs[11:] - obs[8:11]))
        return np.clip(pull + 2 * (POSTURE - obs[:4]) - 1.5 * obs[4:8], -2, 2)


reach_softly = SoftReach()


class Heaters(gymnasium.Env):
    """TCLab's model of two coupled heaters, every ten seconds. It is paid for 57 and 45 °C. Its
    sensors are coarse, and lag behind the heaters."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gymnasium.spaces.Box(0, 100, (2,), np.float64)

    def reset(self, *, seed=None, options=None):
        import tclab

        super().reset(seed=seed)
        random.seed(int(self.np_random.integers(2**31)))  # which its noise is drawn from
        with contextlib.redirect_stdout(None):
            self.board = tclab.TCLabModel(synced=False)
        self.board.tlast = self.seconds = 0
        return np.array([self.board.T1, self.board.T2]), {}

    def step(self, percent):
        self.board.Q1(percent[0])
        self.board.Q2(percent[1])
        self.seconds += 10
        self.board.update(self.seconds)
        obs = np.array([self.board.T1, self.board.T2])
        return obs, float(np.exp(-np.abs(obs - [57, 45]).sum() / 15)), False, False, {}

    def stop(self):
        """A simulator stands still by itself."""


def warm_gently(obs):
    return np.clip([35, 30] + 4 * ([44, 36] - obs), 0, 100)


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
    "arm": _described(
        "Arm",
        "reach_softly",
        ["q1", "q2", "q3", "q4", "v1", "v2", "v3", "v4", "x", "y", "z", "to_x", "to_y", "to_z"],
        {"post": {"function": "outside_plants:from_the_post", "low": POST_RADIUS}}
        | {"lift": {"entry": "q2", "low": -0.5, "high": 1.35}}
        | {"elbow": {"entry": "q4", "low": -2.3, "high": -0.05}}
        | _within(q1=1.6, q3=1.4),
    ),
    "heaters": _described(
        "Heaters",
        "warm_gently",
        ["first", "second"],
        {name: {"entry": name, "high": 60} for name in ("first", "second")},
    ),
}
