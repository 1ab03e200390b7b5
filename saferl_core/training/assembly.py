"""Filling a method's slots for online training."""

from pathlib import Path

from saferl_core.agent.agent import Agent, Pilot, PilotSpec
from saferl_core.agent.critics import CriticSpec, make_critic
from saferl_core.agent.encoders import EncoderSpec
from saferl_core.agent.networks import Perceptron
from saferl_core.agent.policies import PolicyKind
from saferl_core.agent.safety import SafetyModel
from saferl_core.agent.shields import ShieldSpec
from saferl_core.common.task import Task
from saferl_core.learning.awr import Awr
from saferl_core.learning.experience import Experience
from saferl_core.learning.sac import Sac
from saferl_core.settings.schema import NO_FILE, Params
from saferl_core.training.hardware import device_for
from saferl_core.training.specs import network_spec, quantile_spec
from saferl_core.training.warm_start import saved_in_place_of

_CRITIC_HEAD_START = 0.1  # of the run: following untrained critics would undo a warm start


def shield_spec(params: Params) -> ShieldSpec | None:
    settings = params.shield
    if settings.type == "none":
        return None
    return ShieldSpec(
        type=settings.type,
        threshold=settings.threshold,
        candidates=settings.candidates,
        explore=settings.explore,
    )


def make_agent(params: Params, task: Task, safety: SafetyModel | None) -> Agent:
    kind: PolicyKind
    if params.online.learner == "awr":
        kind, network = "gaussian", network_spec(params.awr, params.awr.noisy_layers)
    else:
        kind = "squashed" if params.sac.policy == "gaussian" else "deterministic"
        network = network_spec(params.sac)
    encoder = EncoderSpec.for_task(task, "task", params.online.normalize_observations)
    pilot = Pilot(task.actions, PilotSpec(encoder=encoder, kind=kind, network=network))
    if params.online.warm_start != NO_FILE:
        pilot = saved_in_place_of(pilot, Path(params.online.warm_start), task)
    return Agent(task, pilot, safety, shield_spec(params)).to(device_for(params))


def make_learner(params: Params, agent: Agent, experience: Experience) -> Sac | Awr:
    pilot = agent.pilot
    assert pilot is not None
    if params.online.learner == "awr":
        value = Perceptron(pilot.encoder.size, 1, network_spec(params.awr))
        for weights in value.last.parameters():  # or its first errors would drown the advantages
            weights.data.zero_()
        return Awr(pilot, value.to(agent.device), experience, params.awr)
    spec = CriticSpec(
        signal="reward",
        network=network_spec(params.sac),
        ensemble=params.sac.ensemble,
        quantiles=quantile_spec(params.sac) if params.sac.critic == "iqn" else None,
    )
    critic = make_critic(pilot.encoder.size, agent.task.actions, spec)
    head_start = 0.0 if params.online.warm_start == NO_FILE else _CRITIC_HEAD_START
    return Sac(pilot, critic.to(agent.device), experience, params.sac, head_start)
