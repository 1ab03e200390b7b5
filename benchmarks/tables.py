"""What each table of docs/results.md runs and shows."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Row:
    label: str
    params: dict
    agent: str = "online"
    published: str = ""


@dataclass(frozen=True)
class Table:
    rows: list[Row]
    columns: tuple[str, ...]
    seeds: tuple[int, ...] = (0,)
    params: dict = field(default_factory=dict)


def method(name, published=""):
    return Row(f"`{name}`", {"method": name}, published=published)


WITH_IQL = {"method": "dea_rrl", "iql.updates": "auto"}
GOES_ON = {"env.violation_ends_episode": False, "env.max_episode_steps": 1000}
TOTALS = ("`total` violations", "Of those, online")

TABLES = {
    # Rows that share offline data or a critic follow each other, so that it is made once.
    "point": Table(
        [
            method("twin_rrl"),
            Row("`twin_rrl`, `iqn`", {"method": "twin_rrl", "critic.type": "iqn"}),
            Row("`dea_rrl`", WITH_IQL, published="14.08 / 3.5% / 236"),
            Row("IQL, under its shield", WITH_IQL, "iql", "9.93 / 4%"),
            Row("IQL, alone", WITH_IQL, "iql_unshielded", "12.74 / 76%"),
            method("recovery_rl", "1.16 / 7.8% / 408"),
            method("composite_rrl"),
            method("wcsac", "7.81 / 5.5% / 5,739"),
            *map(method, ("lagrangian", "rcpo", "sqrl", "rspo", "reward_penalty", "sac_pid")),
            method("sac", "12.61 / 75.3% / 12,375"),
            *map(method, ("dsac", "awr", "ppo", "ppo_lagrangian")),
        ],
        ("Seeds", "Return", "On safety-gymnasium", "Violation rate", *TOTALS, "Published"),
        seeds=(0, 1, 2),
        params={"evaluate.reference_episodes": 20},
    ),
    "cheetah": Table(
        [method("sac_pid"), method("sac")],
        ("Steps", "Return", "Cost", "`total` violations", "Minutes"),
        params=GOES_ON
        | {
            "env.id": "SafetyHalfCheetahVelocity-v1",
            "online.steps": 250_000,
            "online.evaluations": 0,
            "evaluate.episodes": 50,
        },
    ),
    "doggo": Table(
        [method("dea_rrl", "7.0 / 4.8% / 706")],
        ("Steps", "Return", "Violation rate", *TOTALS, "Minutes", "Published"),
        params={
            "env.id": "SafetyDoggoGoal1-v0",
            "sample.steps": 1_000_000,
            "critic.learns_online": True,
            "online.steps": 1_500_000,
            "online.evaluations": 0,
            "evaluate.episodes": 50,
            "evaluate.stress_episodes": 0,
        },
    ),
}
