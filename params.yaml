# The whole configuration. Change it here, or for one experiment: dvc exp run -S method=sqrl
# `auto` is resolved from the method and the task (docs/params.md), and MLflow shows the result.
# A changed key that would have no effect is refused. `data/none` means "no file".

seed: 0
device: auto                # auto, cpu or cuda; for the three stages that learn
bfloat16: auto              # auto, always or never; auto: if the hardware has it and width >= 256
# dea_rrl, recovery_rl, composite_rrl, sac, reward_penalty, lagrangian, rspo, rcpo, sqrl, wcsac,
# dsac or awr
method: dea_rrl

env:
  id: SafetyPointGoal1-v0   # a safety-gymnasium or Gymnasium id, or module:callable for your own
  backend: auto             # fast (compiled) or reference (safety-gymnasium itself)
  source: tasks             # the file or folder with your own task's code; DVC watches it
  kwargs: {}                # passed to the environment
  max_episode_steps: auto   # the task's own limit, or else 1000
  action_limit: null        # stands in for an infinite action bound
  violation: auto           # cost (the step's), info, termination, bounds or none
  cost_key: cost            # for info: the key that holds the cost
  bounds: []                # for bounds: [[observation entry, low, high], ...]; null for no bound
  violation_ends_episode: true

sample:
  steps: auto               # summed over environments
  episodes: null            # take this many whole episodes instead
  violations: null          # or stop at this many violations, within `steps`
  horizon: null             # with `episodes`: also write a time-major batch of this length
  episode_limit: null       # cut sampled episodes at this length
  envs: auto
  actions: random           # random, task, recovery, or mixed (the saved policy and random)
  model: data/none          # the saved agent or shield that acts
  exploration: 1.0          # 0: its likeliest action; 1: a draw from it
  random_share: 0.5         # of a mixture's turns
  hold: auto                # mean steps for which a random action, or a turn, is held
  feedback_share: auto      # of random episodes: these follow a random linear controller instead
  action_noise: 0.0         # in half-ranges; for discrete actions, the chance of a random one
  last: auto                # keep this many steps before each violation; 0 keeps everything
  keep_share: 0.05          # and this share of the other steps
  absorbing: false          # also write the data with absorbing states
  frames: false             # also write camera frames
  files: data/none          # your own data, a file or a folder; set `steps` to sample as well

critic:                     # the safety critic
  type: auto                # dqn (scalar), iqn (quantile), or iql (dqn with the in-sample backup)
  ensemble: 2               # the worst member counts
  backup: auto              # whose future risk: insample, task, recovery or shielded
  discount: auto
  expectile: auto           # of the in-sample value; lower trusts the best action more
  violation_share: 0.1      # of each batch, which makes risk a score; null for a probability
  width: 128
  depth: 2
  activation: relu          # relu, tanh or elu
  batch_size: 256
  learning_rate: 0.002
  polyak: 0.02
  quantiles: 16             # this key and those below are for iqn
  fractions: random         # fixed, random (IQN) or learned (FQF)
  huber: 0.05
  measure: auto             # neutral, deviation, cvar, wang or cpw
  measure_level: auto
  tail: upper               # the tail that the measure leans to; upper is averse

recovery:
  policy: deterministic     # or gaussian
  fit: gradient             # follow the critic, or clone with weights exp(beta (V - Q))
  beta: 30.0

pretrain:
  updates: auto
  observation_noise: 0.0    # a deviation, drawn afresh for each batch
  threshold: 0.3            # of the shield that the shielded backup imagines offline
  warm_start: data/none     # a saved shield or agent; with `updates: 0` it is used as it is

shield:
  type: auto                # none, recovery or filter
  threshold: auto           # the risk above which the shield acts
  candidates: 100           # the filter's draws
  explore: false            # the recovery policy samples its action during training
  intervention_cost: auto   # taken off the learner's reward at each intervention

penalty:
  type: auto                # none, reward, lagrangian, decaying, rcpo, or module:class for your own
  source: data/none         # the file with your own penalty; DVC watches it
  multiplier: auto          # its first value, in the task's reward
  learning_rate: auto       # of the multiplier
  threshold: auto           # the mean risk that the multiplier steers to

online:
  learner: auto             # sac or awr
  steps: auto               # summed over environments
  envs: auto
  warmup: auto              # random steps before learning; at most a quarter of `steps`
  buffer: auto              # rows of replay
  discount: auto
  reward_scale: auto
  normalize_observations: auto
  normalize_rewards: false
  critic_update_ratio: auto     # safety critic updates a step; 0 freezes it
  recovery_update_ratio: auto   # the same for the recovery policy
  observation_noise: 0.0
  action_noise: 0.0
  evaluations: 5            # evenly spaced, on their own episodes; they choose the best checkpoint
  evaluation_episodes: auto
  snapshots: 4              # evenly spaced agents to keep
  warm_start: data/none     # a saved agent whose policy training starts from

sac:
  critic: auto              # dqn (scalar) or iqn (quantile) reward critics
  ensemble: 2
  policy: gaussian          # or deterministic
  width: 128
  depth: 2
  activation: relu
  batch_size: 256
  update_ratio: auto        # updates a step
  burst: 1                  # updates are made this many at a time
  actor_interval: 2         # critic updates for each of the actor
  target_interval: 1        # and for each of the target
  polyak: auto
  n_step: auto
  actor_learning_rate: auto
  critic_learning_rate: auto
  decay_share: 0.5          # both rates decay over this last share of the run
  temperature: auto         # fixed, or the first value of a learned one
  learn_temperature: auto
  temperature_learning_rate: 0.001
  target_entropy: auto
  quantiles: 16             # this key and those below are for iqn
  fractions: random
  huber: 1.0
  measure: neutral          # as for the safety critic, or adaptive
  measure_level: auto       # for adaptive: the risk at which boldness turns to caution
  tail: lower               # lower is averse

awr:
  round_steps: 2048
  kept_steps: 50000         # each round learns from the finished episodes among these
  trace_decay: 0.95
  beta: 1.0
  max_weight: 20.0
  width: 128
  depth: 2
  activation: relu
  batch_size: 256
  value_optimizer: adam     # or sgd, with momentum 0.9
  value_learning_rate: 0.001
  value_updates: 200        # a round
  actor_optimizer: adam
  actor_learning_rate: 0.001
  actor_updates: 200
  noisy_layers: false

iql:
  updates: auto             # 0 skips IQL
  use_replay: true          # learn from the online agent's replay
  files: data/none          # and from your own data, a file or a folder
  discount: 0.99
  expectile: 0.7
  beta: 3.0
  max_weight: 100.0
  reward_scale: auto
  width: 128
  depth: 2
  activation: relu
  batch_size: 256
  learning_rate: 0.001
  polyak: 0.02

evaluate:
  episodes: auto            # for each agent, on the training backend
  reference_episodes: auto  # further ones on safety-gymnasium itself, when training used fast
  checkpoint: latest        # latest, best or snapshot_N
  observation_noise: 0.0
  action_noise: 0.0
  info_keys: []             # values of the step's `info` to average
  video_episodes: 1
  report_episodes: auto     # for each threshold and noise level in the report; 0 for none

runtime:                    # these never change a result
  workers: auto             # processes that step MuJoCo or your environments; 0 for none
  checkpoint_seconds: 60.0
  tracking: true            # log to MLflow
