# What `auto` stands for. Profiles are merged in order: this one, those of the kind of task, and the
# method's. A value replaces the one before it, or changes it by `times` or `at most`. A block under
# `when KEY is VALUE` holds only then. KEY may also be `task.` and a property of the task.
#
# These values suit a small control task with rewards of about 1 a step.
online.learner: sac
online.steps: 30000
online.envs: 4
online.deterministic_envs: 4 # one in so many
online.normalize_rewards: false
online.warmup: 1000
online.buffer: 2000000
online.discount: 0.99
online.reward_scale: 1.0
online.refit_lag: 0
online.action_change_cost: 0.0
online.risk_cost: 0.0
online.standstill_cost: 0.0
online.grace_steps: 0
online.evaluation_episodes: 8
online.ppo.round_steps: 2048
online.ppo.epochs: 10
online.ppo.optimizer: adam
online.ppo.trace_decay: 0.95
online.ppo.value_learning_rate: 0.001
shield.type: none
shield.threshold: 0.3
shield.intervention_cost: 0.0
shield.correction_cost: 0.0
sample.steps: 1000000
sample.envs: 64
sample.hold: 5
sample.feedback_share: 0.9
sample.last: 0
critic.type: dqn
critic.source: crashes
critic.backup: task
critic.discount: 0.98
critic.expectile: 0.03 # an unstable plant is safe under few actions, and the value must follow those
critic.learns_online: false
critic.berth: 0.0
critic.violation_noise: 0.1
critic.measure: neutral
# Mostly early, so that the safe region opens while the learner's rate is still high.
critic.twin.refits: [1200, 2400, 3600, 5000, 6600, 8400, 10800]
critic.twin.settles_at: 16000
critic.twin.when_poor: continue
critic.twin.horizon: 50
critic.twin.gain_error: 0.0
critic.twin.delay: 0
critic.twin.dynamics_updates: 1200
critic.twin.recovery_updates: 300
critic.twin.critic_updates: 1500
critic.twin.imagined_rows: 40000
pretrain.updates: 12000
penalty.type: none
penalty.multiplier: 10.0
penalty.learning_rate: 0.1
penalty.threshold: 0.02
penalty.cost_limit: 25.0
penalty.aim: 0.8
penalty.safety_margin: 0.1
penalty.slope: 4.0
penalty.gains: [0.5, 0.05, 0.5]
sac.critic: dqn
sac.layer_norm: false
sac.update_ratio: 0.5
sac.polyak: 0.01
sac.n_step: 3
sac.optimizer: adam
sac.actor_learning_rate: 0.001
sac.critic_learning_rate: 0.001
sac.temperature: 0.2
sac.learn_temperature: true
sac.target_entropy: -1 # for each axis
iql.learner: iql
iql.updates: 10000
iql.reward_scale: 1.0
iql.learning_rate: 0.001
iql.polyak: 0.02
evaluate.episodes: 100
evaluate.reference_episodes: 0
evaluate.stress_episodes: 300
evaluate.report_episodes: 0
evaluate.video_episodes: 1
runtime.workers: 0

when online.learner is awr:
  online.steps: 400000
when online.learner is ppo:
  online.steps: 400000
  online.deterministic_envs: 8 # their steps teach an on-policy learner nothing
when penalty.type is margin:
  penalty.multiplier: 1.0
when env.violation_ends_episode is true:
  penalty.cost_limit: 0.02 # a share of episodes
when task.shares_a_simulator is true: # each environment is a process
  sample.envs: 4
  online.evaluation_episodes: 4
