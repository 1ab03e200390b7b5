"""Each method and critic through `dvc exp run` at a small budget, and then experiments at once.

python -m benchmarks.every_method
"""

import tempfile
from pathlib import Path

from saferl_core.config.profiles import METHODS
from tests.harness import SMALL_POINT, TINY_TWIN, Project

EXPERIMENTS = {method: [f"method={method}"] for method in METHODS} | {
    f"{kind}-{size}": [f"critic.type={kind}", f"critic.ensemble={size}"]
    for kind in ("dqn", "iqn", "iql")
    for size in (1, 2)
}
BUDGET = (
    SMALL_POINT
    | TINY_TWIN
    | {
        "online.steps": 4200,
        "online.ppo.round_steps": 2048,
        "iql.updates": 0,
        "evaluate.reference_episodes": 0,
    }
)


def experiment(name, settings, *options):
    return (
        "dvc",
        "--wait-for-lock",
        "exp",
        "run",
        *options,
        "-n",
        name,
        *(f"-S{setting}" for setting in settings),
    )


def complete_rows(project):
    rows = [run for run in project.runs() if "online.return" in run.data.metrics]
    return sorted(run.info.run_name for run in rows if run.info.status == "FINISHED")


def has_sampled(output):
    spared = ("sample_offline: nothing to do", "sample_offline: the data from before")
    return "Running stage 'sample_offline'" in output and not any(s in output for s in spared)


def one_by_one(project):
    samplings = 0
    for name, settings in EXPERIMENTS.items():
        samplings += has_sampled(project.run(*experiment(name, settings)))
        project.run("git", "checkout", "params.yaml")
    assert complete_rows(project) == sorted(EXPERIMENTS) and samplings == 2
    print(f"{len(EXPERIMENTS)} experiments, each with its own row; each kind of data sampled once.")


def at_once(project):
    names = ["lagrangian", "rcpo", "sac", "sqrl"]
    for run in [project.start(*experiment(name, EXPERIMENTS[name], "--temp")) for name in names]:
        output = run.communicate()[0]
        assert run.returncode == 0, output
    assert complete_rows(project) == names
    print("Four experiments, started together with no store, gave four rows.")


def queued(project):
    for seed in "12":
        project.run(*experiment(f"queued-{seed}", [f"seed={seed}", "method=sac"], "--queue"))
    output = project.run("dvc", "exp", "run", "--run-all", "-j", "2")  # exits with 0 regardless
    assert complete_rows(project) == ["queued-1", "queued-2"], output
    print("Two queued experiments gave two rows.")


if __name__ == "__main__":
    for check in (one_by_one, at_once, queued):
        with tempfile.TemporaryDirectory() as folder:
            check(Project(Path(folder, "project"), BUDGET))
