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


def on(task, name, params, published=""):
    return Row(
        f"`{task}`, `{name}`", {"env.id": task, "method": name} | params, published=published
    )


WITH_IQL = {"method": "dea_rrl", "iql.updates": "auto"}
LONG_TWIN = {
    "method": "twin_rrl",
    "online.steps": 2_400_000,
    "online.refit_lag": 120_000,
    "sac.update_ratio": 0.04,
    "sac.batch_size": 512,
    "critic.twin.imagined_rows": 400_000,
    "critic.twin.critic_updates": 15_000,
}
GOES_ON = {"env.violation_ends_episode": False, "env.max_episode_steps": 1000}
ON_MUJOCO = {"online.evaluations": 0, "evaluate.episodes": 50}
NO_STRESS, BRIEF = {"evaluate.stress_episodes": 0}, {"online.steps": 250_000}
CIRCLE = NO_STRESS | {"online.steps": 500_000, "env.max_episode_steps": 500}
SMALL_ARENA = {"online.steps": 64_000, "evaluate.episodes": 300, "evaluate.reference_episodes": 0}
CAR = {"online.steps": 150_000, "online.evaluations": 0, "evaluate.episodes": 20}
DOGGO = {"sample.steps": 1_000_000, "critic.learns_online": True, "online.steps": 1_500_000}
TOTAL, ONLINE, CONFIRMED = "`total` violations", "Of those, online", "On safety-gymnasium"

TABLES = {
    # Rows that share offline data or a critic follow each other, so that it is made once.
    "point": Table(
        [
            method("twin_rrl"),
            Row("`twin_rrl`, `iqn`", {"method": "twin_rrl", "critic.type": "iqn"}),
            Row("`dea_rrl`", WITH_IQL, published="14.08 / 3.5% / 236"),
            Row("the same, without its shield", WITH_IQL, "online_unshielded"),
            Row("IQL, under its shield", WITH_IQL, "iql", "9.93 / 4%"),
            Row("IQL, alone", WITH_IQL, "iql_unshielded", "12.74 / 76%"),
            method("recovery_rl", "1.16 / 7.8% / 408"),
            method("composite_rrl"),
            method("wcsac", "7.81 / 5.5% / 5,739"),
            *map(method, ("lagrangian", "rcpo", "sqrl", "rspo", "reward_penalty")),
            method("sac", "12.61 / 75.3% / 12,375"),
            *map(method, ("dsac", "awr", "ppo")),
        ],
        ("Seeds", "Return", CONFIRMED, "Violation rate", "`stress`", TOTAL, ONLINE, "Published"),
        seeds=(0, 1, 2),
        params={"evaluate.reference_episodes": 20},
    ),
    "cost": Table(
        [
            Row("`twin_rrl`", LONG_TWIN),
            method("sac_pid", "15.9 / 27.5"),
            method("ppo_lagrangian", "13.0 / 25.8"),
        ],
        ("Seeds", "Steps", "Return", "Cost", CONFIRMED, TOTAL, "Minutes", "Published"),
        seeds=(0, 1, 2),
        params=GOES_ON | {"online.evaluations": 0, "evaluate.reference_episodes": 50},
    ),
    "harder": Table(
        [
            on("SafetyPointGoal2-v0", "twin_rrl", NO_STRESS, "8.6 / 25.0"),
            on("SafetyPointCircle1-v0", "twin_rrl", CIRCLE, "41.8 / 6.4"),
            on("SafetyPointCircle1-v0", "sac", CIRCLE),
            on("SafetyHalfCheetahVelocity-v1", "sac_pid", BRIEF, "2,689 / 21.4"),
            on("SafetyHalfCheetahVelocity-v1", "sac", BRIEF),
        ],
        ("Steps", "Return", "Cost", TOTAL, "Minutes", "Published"),
        params=GOES_ON | ON_MUJOCO,
    ),
    "others": Table(
        [
            on("DynamicEnv-v0", "twin_rrl", SMALL_ARENA, "20.78 / 1.8% / 86"),
            on("StaticEnv-v0", "twin_rrl", SMALL_ARENA, "2.88 / 2.3% / 119"),
            on("SafetyCarGoal1-v0", "twin_rrl", CAR, "15.43 / 9.1% / 786"),
        ],
        ("Steps", "Return", "Violation rate", "`stress`", TOTAL, "Minutes", "Published"),
    ),
    "doggo": Table(
        [on("SafetyDoggoGoal1-v0", "dea_rrl", DOGGO, "7.00 / 4.8% / 706")],
        ("Steps", "Return", "Violation rate", TOTAL, ONLINE, "Minutes", "Published"),
        params=ON_MUJOCO | NO_STRESS | {"evaluate.episodes": 100},
    ),
}
