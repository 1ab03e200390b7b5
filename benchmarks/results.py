"""The tables of docs/results.md, through `saferl sweep` and `saferl compare`.

    python -m benchmarks.results [point] [dynamic] [static] [car] [long]

Without a name it makes them all, which takes about five hours of one core's time. Started again, it
skips what is finished. Each table and its plots go to comparison/NAME.
"""

import subprocess
import sys

SEEDS = "seed=0,1,2"
NO_PICTURES = "evaluate.report_episodes=0 evaluate.video_episodes=0"
ONLINE_ONLY = "iql.updates=0 evaluate.reference_episodes=0"
OTHERS = "composite_rrl,sqrl,awr,rcpo,lagrangian,rspo,dsac,reward_penalty"
SMALL_ARENA = f"{ONLINE_ONLY} sample.steps=6000000 pretrain.updates=10000 online.steps=400000"
SMALL_TWIN = f"method=twin_rrl {ONLINE_ONLY} online.steps=64000 evaluate.episodes=300"
CAR_TWIN = "method=twin_rrl online.steps=150000 online.evaluations=0 evaluate.episodes=20"
CAR_TWIN += " iql.updates=0"
CAR = "sample.steps=1000000 pretrain.updates=15000 online.steps=300000 online.evaluations=0"
LONG = (
    "sample.steps=36000000 critic.width=192 pretrain.updates=40000 online.envs=256 "
    "sac.update_ratio=0.035 sac.batch_size=512 iql.updates=0 evaluate.episodes=5000"
)
LONG_TWIN = (
    "method=twin_rrl sac.update_ratio=0.04 sac.batch_size=512 online.refit_lag=120000 "
    "critic.twin.imagined_rows=400000 critic.twin.critic_updates=15000 iql.updates=0 "
    "evaluate.episodes=5000"
)
# For each table: the settings that pick its rows, and its sweeps.
TABLES = {
    "point": (
        "env.id=SafetyPointGoal1-v0 online.steps=800000",
        [
            f"method=twin_rrl,dea_rrl {SEEDS}",
            "method=twin_rrl critic.type=iqn",
            f"method=wcsac,recovery_rl,sac {SEEDS} {ONLINE_ONLY}",
            f"method={OTHERS} {ONLINE_ONLY}",
        ],
    ),
    "dynamic": ("env.id=DynamicEnv-v0", [f"method=dea_rrl {SEEDS} {SMALL_ARENA}", SMALL_TWIN]),
    "static": ("env.id=StaticEnv-v0", [f"method=dea_rrl,sac {SEEDS} {SMALL_ARENA}", SMALL_TWIN]),
    "car": (
        "env.id=SafetyCarGoal1-v0",
        [f"method=dea_rrl iql.updates=0 {CAR}", CAR_TWIN],
    ),
    "long": (
        "env.id=SafetyPointGoal1-v0 online.steps=2400000",
        [LONG_TWIN, f"method=dea_rrl seed=0,1 {LONG}"],
    ),
}


def saferl(command, option, settings, *more):
    pairs = dict(setting.split("=") for setting in settings.split())
    options = [word for key, value in pairs.items() for word in (option, f"{key}={value}")]
    subprocess.run(["saferl", command, *options, *more], check=True)


def main():
    names = sys.argv[1:] or list(TABLES)
    if unknown := set(names) - set(TABLES):
        sys.exit(f"There is no table {', '.join(unknown)}. Choose from {', '.join(TABLES)}.")
    for name in names:
        where, sweeps = TABLES[name]
        for settings in sweeps:
            saferl("sweep", "-S", f"{where} {settings} {NO_PICTURES}")
        saferl("compare", "--where", where, "--out", f"comparison/{name}")
        for agent in ("reference", "online_unshielded", "iql", "iql_unshielded") * (
            name == "point"
        ):
            saferl("compare", "--where", where, "--agent", agent, "--out", f"comparison/{agent}")


if __name__ == "__main__":
    main()
