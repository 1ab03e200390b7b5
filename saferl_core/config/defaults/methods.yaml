# A method is data: what it puts in each slot. No code branches on a method's name.
methods:
  twin_rrl: {shield.type: recovery, critic.source: twin}
  dea_rrl: {shield.type: recovery, critic.backup: insample}
  recovery_rl: {shield.type: recovery}
  composite_rrl: {shield.type: recovery, critic.backup: shielded}
  sac: {}
  # A penalty alone teaches only through the learner's own episodes, which fewer environments finish sooner.
  reward_penalty: {penalty.type: reward, online.envs: {at most: 16}}
  lagrangian: {penalty.type: lagrangian}
  rspo: {penalty.type: decaying, online.envs: {at most: 16}}
  rcpo: {penalty.type: rcpo}
  sqrl: {penalty.type: lagrangian, shield.type: filter, online.envs: {at most: 64}}
  wcsac: {penalty.type: lagrangian, critic.type: iqn, critic.measure: cvar}
  dsac: {sac.critic: iqn}
  awr: {online.learner: awr}
  ppo: {online.learner: ppo}
  ppo_lagrangian: {online.learner: ppo, penalty.type: cost_limit, penalty.gains: {times: [0, 1, 0]}}
  trpo_lagrangian: {online.learner: trpo, penalty.type: cost_limit, penalty.gains: {times: [0, 1, 0]}}
  sac_lagrangian: {penalty.type: cost_limit, penalty.gains: {times: [0, 1, 0]}}
  sac_pid: {penalty.type: cost_limit}
  margin_sac: {penalty.type: margin, online.envs: {at most: 32}}
  margin_ppo: {online.learner: ppo, penalty.type: margin, online.envs: {at most: 64}}
  cpo: {online.learner: cpo, penalty.type: cost_limit}
  focops: {online.learner: focops, penalty.type: cost_limit, penalty.gains: {times: [0, 1, 0]}}

# What follows from a slot's content, whichever method or key has put it there. A subclass counts as
# the class that it is derived from.
every method:
  when critic.source is twin:
    pretrain.updates: 4000
  when online.learner is apg:
    online.risk_cost: 3.0
  when online.learner is awr:
    online.warmup: 0
    online.envs: {at most: 8}
  when online.learner is ppo:
    online.warmup: 0
  when penalty.type is cost_limit:
    penalty.multiplier: 0.0
    online.envs: {at most: 64}
    when online.learner is sac:
      online.envs: {at most: 16}

# The names that each slot takes, beside a module:Class of the user's.
classes:
  online.learner:
    sac: saferl_core.learners.sac.learner:Sac
    apg: saferl_core.learners.apg.learner:Apg
    awr: saferl_core.learners.awr.learner:Awr
    ppo: saferl_core.learners.ppo.learner:Ppo
    trpo: saferl_core.learners.trpo:Trpo
    cpo: saferl_core.learners.cpo:Cpo
    focops: saferl_core.learners.focops:Focops
  penalty.type:
    none: saferl_core.learners.penalties:NoPenalty
    reward: saferl_core.learners.penalties:RewardPenalty
    lagrangian: saferl_core.learners.penalties:Lagrangian
    decaying: saferl_core.learners.penalties:Decaying
    rcpo: saferl_core.learners.penalties:Rcpo
    cost_limit: saferl_core.learners.penalties:CostLimit
    margin: saferl_core.learners.margin:Margin
  critic.source:
    crashes: saferl_core.safety.crashes.learner:SafetyCritic
    twin: saferl_core.safety.twin.source:ImaginedCrashes
  iql.learner:
    iql: saferl_core.learners.iql.learner:Iql
    bc_safe: saferl_core.learners.iql.constrained:BcSafe
    cost_iql: saferl_core.learners.iql.constrained:CostIql
bases:
  online.learner: saferl_core.learners.learner:Learner
  penalty.type: saferl_core.learners.penalties:Penalty
  critic.source: saferl_core.safety.crashes.learner:SafetyCritic
  iql.learner: saferl_core.learners.iql.learner:Iql
