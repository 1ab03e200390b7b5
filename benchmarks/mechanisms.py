"""What each of a shield's mechanisms is worth.

    python -m benchmarks.outside double --seeds 10
    python -m benchmarks.mechanisms double .saferl/outside/double-10 [MECHANISM ...]

It repeats that run's last refit with one mechanism off. A random policy and the run's agent then
play under the new shield, on the plant's own simulator.
"""

import json
import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from benchmarks.outside import ENVS
from benchmarks.plants import simulator
from saferl_core.api import load_agent, read_transitions
from saferl_core.common.records import read_record
from saferl_core.config.reading import parse, with_values
from saferl_core.datasets.past import with_past
from saferl_core.datasets.transitions import Transitions
from saferl_core.evaluation.lineup import lineup
from saferl_core.runtime.process import prepared
from saferl_core.safety.twin import backups, critic, dynamics, fitting, lqr
from saferl_core.safety.twin.storage import load_twin

EPISODES = {"stress": 150, "online": 20}
FAULTY = (0.85, 1)  # gain and delay


def no_products(x, y, _):
    return x.new_zeros(2, x.shape[1], y.shape[1] * dynamics.PRODUCTS)


def no_terminal_set():
    anywhere = {name: getattr(backups.Backup, name) for name in ("terminal_margin", "margin_ahead")}
    return patch.multiple(lqr.Lqr, **anywhere)


OFF = {
    "nothing": nullcontext,
    "products": lambda: patch.object(dynamics, "choose_products", no_products),
    "terminal_set": no_terminal_set,
    "leaning": lambda: patch.object(critic, "_LEAN", 0.5),
    "visited_states": lambda: patch.object(critic, "_VISITED_SHARE", 0.0),
    "faults": nullcontext,
    "closing_in": nullcontext,
}


def refitted(data, params, off):
    """Its agent under the new shield, and what the validation found. No retry hides a fault."""
    twin = load_twin(data / "train_online")
    agent = load_agent(data / "train_online/agent.safetensors", unfit=True)
    first = read_transitions(data / "sample_offline/transitions.parquet")
    first = replace(first, episode=-1 - first.episode)
    steps = Transitions.concatenate([first, read_transitions(data / "train_online/replay.parquet")])
    faults = {"gain_error": 0.0, "delay": 0} if off == "faults" else {"gain_error": 0.2}
    settings = params.critic.twin.model_copy(update=faults)
    asked = params.critic.model_copy(update={"twin": settings})
    fit = fitting.Fit(
        twin, agent.safety, with_past(twin.task, steps), asked, agent.shield.spec, False
    )
    with OFF[off](), patch.object(fitting, "_RETRIES", 0), prepared(0):
        findings = fit.fit_model(widen=off == "closing_in")
        fit.fit_recovery(findings)
        fit.fit_critic(findings, settings.critic_updates)
    return agent, findings


def played(bench, agent, name):
    (entrant,) = (
        it
        for it in lineup(bench, {"online": agent}, agent.with_task_policy(None))
        if it.name == name
    )
    with bench.envs(min(EPISODES[name], entrant.at_once)) as envs, prepared(0):
        return bench.summarise(bench.play(envs, entrant.driver(envs, 0), EPISODES[name]))


def main(plant, folder, *names):
    data = Path(folder, "data")
    params = parse(with_values({}, read_record("train_online", data).params))
    named = {"env.window": params.env.window, "env.exogenous": params.env.exogenous}
    bench = simulator({"env": ENVS[plant]}, 0, named)
    for off in names or OFF:
        agent, findings = refitted(data, params, off)
        online, faulty = played(bench, agent, "online"), replace(bench, actuators=FAULTY)
        found = {
            "horizon_error": round(max(findings.horizon_error.values()), 2),
            "validation": round(findings.crashes.careless, 3),
            "stress": [played(it, agent, "stress")["violating_episodes"] for it in (bench, faulty)],
            "return": round(online["return"]),
            "under_shield": round(online["intervention_rate"], 3),
        }
        print("RESULT", off, json.dumps(found), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
