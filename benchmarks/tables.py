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
ON_MUJOCO = {"online.evaluations": 0, "evaluate.episodes": 50, "evaluate.stress_episodes": 0}
LONG_TWIN = {
    "method": "twin_rrl",
    "online.steps": 2_400_000,
    "online.refit_lag": 120_000,
    "sac.update_ratio": 0.04,
    "sac.batch_size": 512,
    "critic.twin.imagined_rows": 400_000,
    "critic.twin.critic_updates": 15_000,
}
WITH_COST = ("Steps", "Return", "Cost", "`total` violations", "Minutes")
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
    "long": Table(
        [Row("`twin_rrl`", LONG_TWIN)],
        ("Return", "On safety-gymnasium", "Violation rate", "`total` violations", "Minutes"),
        params={"evaluate.episodes": 5000},
    ),
    "cost": Table(
        [
            Row("`twin_rrl`", LONG_TWIN),
            Row(
                "`sac_pid`",
                {"method": "sac_pid", "online.steps": 1_600_000},
                published="15.9 / 27.5",
            ),
            method("ppo_lagrangian", "13.0 / 25.8"),
        ],
        (
            "Seeds",
            "Steps",
            "Return",
            "Cost",
            "On safety-gymnasium",
            *TOTALS[:1],
            "Minutes",
            "Published",
        ),
        seeds=(0, 1, 2),
        params=GOES_ON | {"online.evaluations": 0, "evaluate.reference_episodes": 50},
    ),
    "goal2": Table(
        [method("twin_rrl")],
        WITH_COST,
        params=GOES_ON | ON_MUJOCO | {"env.id": "SafetyPointGoal2-v0"},
    ),
    "circle": Table(
        [method("twin_rrl"), method("sac")],
        WITH_COST,
        params=GOES_ON | ON_MUJOCO | {"env.id": "SafetyPointCircle1-v0", "online.steps": 250_000},
    ),
    "cheetah": Table(
        [method("sac_pid"), method("sac")],
        WITH_COST,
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
