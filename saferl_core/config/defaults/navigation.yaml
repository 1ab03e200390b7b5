# safety-gymnasium's navigation tasks.
sample.steps: 3000000
sample.envs: 32
sample.hold: 20
sample.feedback_share: 0.0
sample.last: 60
pretrain.updates: 30000
critic.expectile: 0.15
critic.discount: 0.975
critic.violation_noise: 0.0 # the higher expectile keeps the margin here
critic.twin.horizon: 35
critic.twin.imagined_rows: 200000
critic.twin.critic_updates: 5000
# Each time the data has doubled: a better agent skids, as the first one never did.
critic.twin.refits: [20000, 40000, 80000, 160000, 320000]
critic.twin.settles_at: 0
shield.threshold: 0.22
shield.intervention_cost: 0.02
penalty.multiplier: 6.0
penalty.learning_rate: 0.06
penalty.threshold: 0.1
penalty.gains: {times: [10, 15, 10]} # where cost is rare, the learner gives up reward only for a large multiplier
online.steps: 1000000
online.ppo.round_steps: 16384
# A round holds a few dozen brushes with a hazard. A value network that learns faster learns them
# by heart, and its errors then drown the next round's advantages.
online.ppo.epochs: 2
online.ppo.value_learning_rate: 0.0003
online.ppo.trace_decay: 0.92
online.envs: 32
online.warmup: 10000
online.reward_scale: 100.0
sac.optimizer: soap
sac.update_ratio: 0.03125
sac.n_step: 5
sac.actor_learning_rate: 0.002
sac.critic_learning_rate: 0.002
sac.polyak: 0.02
sac.temperature: 0.05
sac.learn_temperature: false
iql.updates: 15000
iql.reward_scale: 10.0
runtime.workers: 16

when critic.source is twin:
  online.standstill_cost: 0.015 # about half of what a step towards the goal earns
when critic.backup is task: # it expects no rescue, and scores higher
  shield.threshold: 0.55
when online.learner is ppo:
  online.steps: 4000000
  when penalty.type is cost_limit: # it lags behind an agent that still gains speed, and ends a third over its aim
    penalty.aim: 0.6
when penalty.type is margin:
  penalty.multiplier: 0.15
  penalty.safety_margin: 0.08
  penalty.slope: 1.0
  when task.pushes_a_box is true: # the way round to the box's far side is long, and begins with a loss
    online.discount: 0.995
    online.standstill_cost: 0.015
    when online.learner is sac:
      online.steps: 1500000
      sac.n_step: 8
