"""The commands. Each imports what it needs when it runs, so that --help is instant."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from saferl_core.common.errors import SaferlError, exit_on_error, interrupt_on_sigterm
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
        bool, Option("--upgrade", help="Bring dvc.yaml and params.yaml up to this release.")
    ] = False,
) -> None:
    """Create a ready git and DVC project, or link an existing one to this installation."""
    from saferl_core.project.scaffold import init_project

    init_project(folder, install, upgrade)


@app.command()
def doctor(
    explain: Annotated[
        str | None, Option(metavar="KEY", help="Only say this key's value, and where it came from.")
    ] = None,
) -> None:
    """Check the installation, your task and machine, and say what the run will cost."""
    if explain:
        from saferl_core.project.explain import explain as explanation

        print(*explanation(explain), sep="\n")
        return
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
    terminated_column: Column = None,
    long: Annotated[
        str | None, Option(metavar="TAG,VALUE", help="Each row holds one tag's value at one time.")
    ] = None,
    join: Annotated[
        bool, Option("--join", help="A folder's files are signals of one run, joined by time.")
    ] = False,
    day_first: Annotated[
        bool | None, Option("--day-first/--month-first", help="How a date such as 04/06 is meant.")
    ] = None,
    no_header: Annotated[
        bool, Option("--no-header", help="Columns are named by their position, from 0.")
    ] = False,
    hold: Annotated[
        bool, Option("--hold", help="An empty cell keeps its column's last value.")
    ] = False,
    period: Annotated[
        float | None, Option(min=1e-9, help="Resample to this many seconds, holding each value.")
    ] = None,
) -> None:
    """Convert a data set, a robot's log or a folder of logs to saferl's transitions."""
    from saferl_core.project.importing import import_data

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
        "terminated": terminated_column,
    }
    mapped |= {field: [name] for field, name in singles.items() if name}
    said = {"time_limit": time_limit, "no_header": no_header, "hold": hold, "period": period}
    if len(pair := tuple(name.strip() for name in long.split(",")) if long else ()) not in (0, 2):
        raise SaferlError("--long takes the names of two columns, as in --long tag,value.")
    layout = {"long": pair or None, "join": join, "day_first": day_first}
    import_data(file, out, cost=cost.value, mapped=mapped, **said, **layout)


@app.command()
def inspect(file: DataFile, time_limit: TimeLimit = None) -> None:
    """Print a data file's rows, episodes, violations, ranges and anything suspicious."""
    from saferl_core.importers.detect import open_data
    from saferl_core.importers.inspection import Inspection

    print("\n".join(Inspection(*open_data(file, "optional", time_limit=time_limit)).lines()))


@app.command()
def export(
    out: Annotated[Path, Option(help="The ONNX file to write.")] = Path("policy.onnx"),
    agent: Annotated[str, Option(help="online, iql, or the path of a saved agent.")] = "online",
    mlflow: Annotated[bool, Option("--mlflow", help="Also log it as an MLflow model.")] = False,
    register: Annotated[str | None, Option(help="Log it, and register it by this name.")] = None,
    shield: Annotated[
        bool, Option("--shield", help="The shield alone, for your own actions.")
    ] = False,
    c_folder: Annotated[
        Path | None, Option("--c", help="Write saferl.h and saferl.c into this folder instead.")
    ] = None,
    prefix: Annotated[
        str, Option(help="With --c: what its files and names begin with, in place of saferl.")
    ] = "saferl",
    unfit: Annotated[bool, Option("--unfit", help="Export what was judged NOT FIT.")] = False,
) -> None:
    """Write the trained agent, shield included, as one ONNX file or as C."""
    from saferl_core.deployment.c_export import export_c
    from saferl_core.deployment.onnx_export import agent_of, export_onnx
    from saferl_core.deployment.release import release

    if out.suffix != ".onnx":
        raise SaferlError(f"--out must end in .onnx, and {out} does not.")
    if (shield or c_folder) and (mlflow or register):
        raise SaferlError(
            "An MLflow model is a whole agent in ONNX. Drop --shield and --c, or --mlflow and "
            "--register."
        )
    if prefix != "saferl" and not c_folder:
        raise SaferlError("--prefix names C files. Add --c FOLDER, or drop it.")
    chosen = release(workspace := Workspace.here(), agent, shield, unfit)
    if c_folder:
        export_c(chosen.model, c_folder, chosen.notes, chosen.period, prefix)
    else:
        export_onnx(chosen.model, out, chosen.notes)
    guarded = "with its shield" if agent_of(chosen.model).shield else "WITHOUT a shield"
    wrote = f"Wrote {c_folder or out}, {'the shield alone' if shield else guarded}."
    print(wrote, *chosen.verdict.lines(), sep="\n ")
    if mlflow or register:
        from saferl_core.tracking.models import log_policy
        from saferl_core.tracking.store import Store

        print(f"The MLflow model is {log_policy(Store(workspace), out, register)}")


@app.command()
def machine(
    acknowledge: Annotated[
        bool,
        Option(
            "--acknowledge", help="You have seen the last stop: the violation budget starts anew."
        ),
    ] = False,
    retrain: Annotated[
        bool, Option("--retrain", help="Agree to drive it anew, after an upgrade of saferl.")
    ] = False,
) -> None:
    """Show a real machine's step log: each run's steps and violations, and the violation budget
    left."""
    from saferl_core.project.step_log import show_step_log

    show_step_log(_project(), acknowledge, retrain)


@app.command()
def play(
    agent: Annotated[str, Option(help="online, iql, or the path of a saved agent.")] = "online",
    episodes: Annotated[int, Option(min=1)] = 3,
) -> None:
    """Watch a saved agent on this project's task, in a window."""
    from saferl_core.config.reading import parse, read_yaml
    from saferl_core.deployment.live import watch
    from saferl_core.jobs.outputs import named_agent

    params = parse(read_yaml(Path("params.yaml")))
    watch(named_agent(Workspace.here(), agent), params.env, episodes, params.seed)


@app.command()
def sweep(
    set_param: Annotated[
        list[str], Option("--set-param", "-S", help="A key and its values: -S seed=0,1,2")
    ],
    jobs: Annotated[
        int | None, Option("--jobs", "-j", min=1, help="By default, one a core.")
    ] = None,
    ray_address: Annotated[str | None, Option(help="Run on this Ray cluster.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what it will cost.")] = False,
) -> None:
    """Run the pipeline for every combination of the values."""
    if dry_run:
        from saferl_core.common.host import cores
        from saferl_core.project.sweep_estimate import print_estimates
        from saferl_core.sweeps.plan import make_trials, parse_grid

        trials = make_trials(parse_grid(set_param))
        print_estimates([(trial.name, trial.written) for trial in trials], jobs or cores())
        return
    from saferl_core.sweeps.sweep import sweep

    sweep(set_param, jobs, ray_address)


@app.command()
def compare(
    where: Annotated[
        list[str] | None, Option(help="Only runs with these values: --where method=sac,dea_rrl")
    ] = None,
    agent: Annotated[str, Option(help="A group of metrics.json, such as iql.")] = "online",
    out: Annotated[Path, Option(help="The folder for the table and plots.")] = Path("comparison"),
    published: Annotated[bool, Option("--published", help="Add the published figures.")] = False,
) -> None:
    """Summarise the runs in MLflow across seeds."""
    from saferl_core.sweeps.compare import compare

    _project()
    compare(where or [], agent, out, published)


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
