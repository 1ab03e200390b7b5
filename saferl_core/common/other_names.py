"""What other RL libraries call our keys and values, in lower case and without _ or -."""

_SPELLINGS = {
    "discount": "gamma discountfactor",
    "polyak": "tau",
    "width": "hiddensizes hiddensize hiddendim hiddendims netarch",
    "learning_rate": "lr",
    "actor_learning_rate": "lr learningrate actorlr policylr",
    "critic_learning_rate": "criticlr qlr",
    "temperature": "alpha entcoef",
    "trace_decay": "lam gaelambda",
    "buffer": "buffersize replaysize",
    "steps": "totaltimesteps totalsteps timesteps",
    "envs": "numenvs nenvs",
    "warmup": "learningstarts startsteps",
    "clip": "cliprange clipcoef clipratio",
    "cuda": "gpu cuda:0",
    "ppo_lagrangian": "ppolag ppolagrangian",
    "sac_pid": "sacpid",
    "recovery_rl": "rrl",
}
OTHER_NAMES: dict[str, list[str]] = {}
for ours, spellings in _SPELLINGS.items():
    for theirs in spellings.split():
        OTHER_NAMES.setdefault(theirs, []).append(ours)
