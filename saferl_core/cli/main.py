"""The commands. Each imports what it needs when it runs, so that --help is instant."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from saferl_core.common.errors import SaferlError, exit_on_error, interrupt_on_sigterm, warn
from saferl_core.common.workspace import Workspace

app = typer.Typer(
    help="Train agents that must not crash. `dvc repro` runs the pipeline; these do the rest.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
DataFile = Annotated[Path, Argument(help="DSRL, D4RL, Minari, NPZ, CSV or Parquet.")]
TimeLimit = Annotated[int | None, Option(min=1, help="The episode length that means a time-out.")]
Obs = Annotated[str | None, Option(help="Your observation columns, in order: x,z,tilt")]
Action = Annotated[str | None, Option(help="Your action columns, in order.")]
Column = Annotated[str | None, Option(help="Your column for this, if the log has one.")]


class CostSource(StrEnum):
    auto = "auto"
    optional = "optional"
    termination = "termination"


@app.command()
def init(
    folder: Path,
    install: Annotated[bool, Option(help="Install safety-gymnasium if it is missing.")] = True,
    upgrade: Annotated[
        bool, Option("--upgrade", help="Renew dvc.yaml, and add new keys to params.yaml.")
    ] = False,
) -> None:
    """Create a ready git and DVC project, or link an existing one to this installation."""
    from saferl_core.project.scaffold import init_project

    init_project(folder, install, upgrade)


@app.command()
def doctor() -> None:
    """Check versions, your task, safety-gymnasium, rendering, device and tracking."""
    from saferl_core.project.doctor import examine

    examine()


@app.command()
def ui(
    port: Annotated[int, Option(min=1, max=65535)] = 5000,
    browser: Annotated[bool, Option(help="Open the page.")] = True,
) -> None:
    """Open the MLflow UI on this project's runs."""
    from saferl_core.tracking.store import Store
    from saferl_core.tracking.ui import show

    show(Store(_project()), port, browser)


@app.command()
def publish() -> None:
    """Send MLflow the results that it lacks: after an outage, or after dvc pull."""
    from saferl_core.tracking.results import publish_waiting

    print(f"New rows in MLflow: {publish_waiting(_project())}.")


@app.command("import")
def import_(
    file: DataFile,
    out: Annotated[Path, Option(help="A .parquet or .npz file.")],
    cost: Annotated[
        CostSource,
        Option(help="optional: accept data without one. termination: each one is a violation."),
    ] = CostSource.auto,
    time_limit: TimeLimit = None,
    obs: Obs = None,
    action: Action = None,
    episode: Column = None,
    reward_column: Column = None,
    cost_column: Column = None,
    time_column: Column = None,
) -> None:
    """Convert a data set or a robot's log to saferl's transitions."""
    from saferl_core.datasets.importers.detect import open_data
    from saferl_core.datasets.npz import write_npz
    from saferl_core.datasets.parquet import write_transitions

    if out.suffix not in (".parquet", ".npz") or out.resolve() == file.resolve():
        raise SaferlError(f"--out must be another file, ending in .parquet or .npz, not {out}.")
    mapped = {
        field: [name.strip() for name in names.split(",")]
        for field, names in {"obs": obs, "action": action}.items()
        if names
    }
    singles = {
        "episode": episode,
        "reward": reward_column,
        "cost": cost_column,
        "step": time_column,
    }
    mapped |= {field: [name] for field, name in singles.items() if name}
    header, tables = open_data(file, cost.value, time_limit, mapped)
    if out.suffix == ".npz":
        write_npz(out, header, (table.columns() for table in tables))
    else:
        write_transitions(out, header, tables)
    for assumption in header.assumptions:
        warn(assumption)
    print(f"Wrote {out}. `saferl inspect` describes it.")


@app.command()
def inspect(file: DataFile, time_limit: TimeLimit = None) -> None:
    """Print a data file's rows, episodes, violations, ranges and anything suspicious."""
    from saferl_core.datasets.importers.detect import open_data
    from saferl_core.datasets.importers.inspection import Inspection

    print("\n".join(Inspection(*open_data(file, "optional", time_limit)).lines()))


@app.command()
def export(
    out: Annotated[Path, Option(help="The ONNX file to write.")] = Path("policy.onnx"),
    agent: Annotated[str, Option(help="online, iql, or the path of a saved agent.")] = "online",
    mlflow: Annotated[bool, Option("--mlflow", help="Also log it as an MLflow model.")] = False,
    register: Annotated[str | None, Option(help="Log it, and register it by this name.")] = None,
    shield: Annotated[
        bool, Option("--shield", help="The shield alone, for your own actions.")
    ] = False,
) -> None:
    """Write the trained agent, shield included, as one ONNX file."""
    from saferl_core.deployment.onnx_export import export_onnx
    from saferl_core.deployment.shield import Shield
    from saferl_core.jobs.freshness import require_fresh
    from saferl_core.jobs.outputs import certificate_of, named_agent, named_shield
    from saferl_core.tracking.models import log_policy
    from saferl_core.tracking.store import Store

    if out.suffix != ".onnx":
        raise SaferlError(f"--out must end in .onnx, and {out} does not.")
    if shield and (mlflow or register):
        raise SaferlError(
            "An MLflow model is a whole agent. Drop --shield, or --mlflow and --register."
        )
    workspace = Workspace.here()
    if stage := {"online": "train_online", "iql": "offline_iql"}.get(agent):
        require_fresh(workspace, stage)
    if shield:
        export_onnx(Shield(named_shield(workspace, agent)), out)
        print(f"Wrote {out}, the shield alone.")
        return
    chosen = named_agent(workspace, agent)
    certificate = certificate_of(workspace, chosen)
    export_onnx(chosen, out, certificate)
    print(f"Wrote {out}, {'with its' if chosen.shield else 'WITHOUT a'} shield.")
    if certificate and not certificate["passed"]:
        warn(
            f"This agent FAILED its certificate: its violation rate may be as high as "
            f"{certificate['upper_bound']:.2%}, against {certificate['max_risk']:.2%} allowed."
        )
    if mlflow or register:
        print(f"The MLflow model is {log_policy(Store(workspace), out, register)}")


@app.command()
def sweep(
    set_param: Annotated[
        list[str], Option("--set-param", "-S", help="A key and its values: -S seed=0,1,2")
    ],
    jobs: Annotated[
        int | None, Option("--jobs", "-j", min=1, help="By default, one a core.")
    ] = None,
    ray_address: Annotated[str | None, Option(help="Run on this Ray cluster.")] = None,
) -> None:
    """Run the pipeline for every combination of the values."""
    from saferl_core.sweeps.sweep import sweep

    sweep(set_param, jobs, ray_address)


@app.command()
def compare(
    where: Annotated[
        list[str] | None, Option(help="Only runs with these values: --where method=sac,dea_rrl")
    ] = None,
    agent: Annotated[str, Option(help="A group of metrics.json, such as iql.")] = "online",
    out: Annotated[Path, Option(help="The folder for the table and plots.")] = Path("comparison"),
) -> None:
    """Summarise the runs in MLflow across seeds."""
    from saferl_core.sweeps.compare import compare

    _project()
    compare(where or [], agent, out)


def _project() -> Workspace:
    """The one here, which DVC or `api.run` made."""
    if not Path("dvc.yaml").exists() and not Workspace.here().state.exists():
        raise SaferlError(
            "There is no dvc.yaml here. Go to a project, or make one: saferl init DIR"
        )
    return Workspace.here()


def main() -> None:
    interrupt_on_sigterm()
    with exit_on_error():
        app()
