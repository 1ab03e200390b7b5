# The whole configuration. Change it here, or for one experiment: dvc exp run -S method=sqrl
# Most runs need only the first ten keys. `auto` follows from the task and the method, and
# `saferl doctor --explain KEY` says how. `data/none` means "no file".

method: auto                # auto (twin_rrl wherever it can serve), twin_rrl, dea_rrl, recovery_rl, composite_rrl, sac, reward_penalty, lagrangian, rspo, rcpo, sqrl, wcsac, dsac, awr, ppo, ppo_lagrangian, trpo_lagrangian, sac_lagrangian, sac_pid, margin_sac, margin_ppo, cpo, focops

preset: null                # benchmark (Safety-Gymnasium's protocol), quick (to try a set-up), or null

seed: 0                     # of everything that is random

env:                        # the task
  id: SafetyPointGoal1-v0   # a safety-gymnasium or Gymnasium id, your module:callable, or logs
  limits: {}                # what must not happen: {wall: {entry: x, low: -2, high: 2}, ...} (docs/machines.md)
  names: []                 # of the observation's entries
  controller: null          # module:callable from an observation to an action; it gathers the first data
  violation_ends_episode: auto # false: episodes go on, and their cost is summed; auto: true
  max_episode_steps: auto   # the task's own limit, or else 1000
  kwargs: {}                # passed to the environment
  wrapper: null             # module:callable from a Gymnasium environment to one, which may append entries
  source: tasks             # the file or folder with your own task's code; DVC watches it
  # For hardware (docs/hardware.md):
  real: auto                # true: every step is on hardware, as for a task with stop()
  simulator: null           # the machine's simulator: an id or module:callable, with its readings and actions
  simulator_kwargs: {}      # passed to the simulator
  machine: null             # the hardware's name, which tells it from others of its kind
  period: null              # seconds from one action to the next, on hardware
  step_seconds: null        # a longer step is a hang; null: 60, and on hardware by its period (docs/hardware.md)
  safe_action: auto         # an export's answer to a faulty reading, and where max_action_change starts; auto: zero
  max_action_change: null   # for each action, the most that it may change in a step; null for no limit
  exogenous: auto           # entries that the machine does not choose, such as weather; auto finds only set points
  reward: null              # module:callable to the reward from the readings, the action and each previous_NAME
  wraps: {}                 # for each entry that wraps round, its period: {heading: 6.2832}
  effects: {}               # what each action does, which the twin must agree with: {push: {place: raises}}
  # Seldom needed:
  window: 0                 # earlier readings that twin, shield and agent see, for a hidden state
  history: auto             # last actions that the networks see, for a delay; at least the window, 1 for a machine
  action_names: []          # of the action's entries
  action_bounds: []         # with id logs: [[low, high], ...], one for each action
  features: auto            # what networks read: shaped, or raw as the task gives it, like published figures
  bounds: []                # limits for short: [[entry, low, high], ...], with null for none
  violation: auto           # cost (the step's), info, termination, limits, bounds (limits alone) or none
  cost_key: cost            # the key of `info` that holds the cost
  action_limit: null        # stands in for an infinite action bound
  backend: auto             # fast (compiled) or reference (safety-gymnasium itself)

evaluate:                   # changing these reruns only evaluate
  episodes: auto            # for each agent, on the training backend
  reference_episodes: auto  # episodes on safety-gymnasium's own physics, when training used fast
  stress_episodes: auto     # of random, extreme and gentle drivers under the shield
  seed: auto                # of the episodes; another one retrains nothing
  max_risk: null            # certify that the violation rate is at most this
  confidence: 0.95          # of the certificate that max_risk asks for
  cost_limit: auto          # the mean cost that the verdict holds each agent to; auto: penalty.cost_limit, if in use
  shifts: {}                # other conditions for the online agent: {heavy: {gain: 0.85, delay: 1}} (docs/evidence.md)
  checkpoint: latest        # latest, best or snapshot_N
  exploration: false        # sample the actions, as in training
  observation_noise: 0.0    # a standard deviation, in the task's units
  action_noise: 0.0         # a standard deviation, in half-ranges
  info_keys: []             # values of the step's `info` to average
  video_episodes: auto      # written as GIFs
  report_episodes: auto     # for each threshold and noise level in the report; 0 for none

plugin:                     # a method of your own (docs/plugins.md)
  name: null                # what MLflow, tables and legends call it; null: its class's name
  source: data/none         # the file or folder with its code; DVC watches it
  kwargs: {}                # your classes' keys, which -S reaches

online:                     # learning by acting
  steps: auto               # summed over environments
  learner: auto             # sac, apg (in a twin; on a machine), awr, ppo, trpo, cpo, focops, or your module:Class
  envs: auto                # parallel environments
  deterministic_envs: auto  # how many of those act without noise; their episodes steer a multiplier
  warmup: auto              # steps before learning, random or the controller's copy's; at most a quarter of `steps`
  buffer: auto              # rows of replay
  discount: auto            # of reward
  reward_scale: auto        # from the task's reward to the learner's; null, for a plant's twin: by the data
  normalize_observations: auto # by their running mean and standard deviation
  normalize_rewards: auto   # by the running standard deviation of the discounted return
  critic_update_ratio: auto # safety critic updates a step; 0 freezes it
  recovery_update_ratio: auto # recovery policy updates a step; 0 freezes it
  refit_lag: auto           # steps that go on under the old shield while a twin is refitted on another core
  action_change_cost: auto  # taken off the learner's reward, times a change's mean square in half-ranges
  risk_cost: auto           # taken off the learner's reward, for each unit of risk from near the threshold on
  standstill_cost: auto     # taken off a wheeled robot's reward for a step at rest, and less as it gains speed
  grace_steps: auto         # steps before the shield's costs apply; if real, 55% of all
  observation_noise: 0.0    # a standard deviation, in the task's units
  action_noise: 0.0         # a standard deviation, in half-ranges
  evaluations: 5            # evenly spaced, on their own episodes; they choose the best checkpoint
  evaluation_episodes: auto # in each periodic evaluation
  info_keys: []             # values of the step's `info` to add to the curves
  snapshots: 4              # evenly spaced agents to keep
  warm_start: data/none     # a saved agent whose policy training starts from; with `steps: 0` it is used as it is
  ppo:                      # proximal policy optimisation
    round_steps: auto       # new steps that each round learns from
    epochs: auto            # passes over a round's steps, at most
    target_kl: 0.02         # the policy stops once it has moved this far in a round
    clip: 0.2               # of the ratio of new to old probability
    trace_decay: auto       # the λ of generalised advantages
    entropy_bonus: 0.0      # beside advantages of standard deviation 1
    optimizer: auto         # adam, or soap, whose steps cost more and do more
    actor_learning_rate: 0.0003 # of the policy's optimiser
    value_learning_rate: auto # of the value networks' optimiser
    width: 128              # units in each hidden layer
    depth: 2                # hidden layers
    activation: relu        # relu, tanh or elu
    batch_size: 256         # rows in each update

shield:                     # what overrules risky actions
  type: auto                # none, recovery, blend or filter
  threshold: auto           # the risk above which the shield acts
  target_risk: null         # after training, choose the threshold for this violation rate; its crashes count
  calibration_episodes: auto # for each threshold that target_risk tries
  candidates: 100           # actions that type filter draws
  explore: false            # the recovery policy samples its action during training
  intervention_cost: auto   # taken off the learner's reward at each intervention
  correction_cost: auto     # taken off the learner's reward, times a correction's mean square in half-ranges

sample:                     # the offline data
  kind: auto                # gentle (a twin's first steps), crashes (as the keys below say) or none
  files: data/none          # your own data, a file or a folder; set `steps` to sample as well
  steps: auto               # summed over environments
  episodes: null            # whole episodes to take, in place of `steps`
  violations: null          # stop at this many, within `steps`
  horizon: null             # with `episodes`: also write a time-major batch of this length
  episode_limit: null       # cut sampled episodes at this length
  envs: auto                # parallel environments
  actions: random           # random, task, recovery, or mixed (the saved policy and random)
  model: data/none          # the saved agent or shield that acts
  exploration: 1.0          # 0: its deterministic action; 1: a draw from it
  random_share: 0.5         # with mixed actions: the share of turns that are random
  hold: auto                # mean steps for which a random action, or a turn, is held
  feedback_share: auto      # of random episodes: these follow a random linear controller instead
  action_noise: 0.0         # in half-ranges; for discrete actions, the chance of a random one
  last: auto                # keep this many steps before each violation; 0 keeps everything
  keep_share: 0.05          # with `last`: the share of the other steps to keep
  absorbing: false          # also write the data with absorbing states
  frames: false             # also write camera frames

critic:                     # the safety critic
  type: auto                # dqn (scalar), iqn (quantile), or iql (dqn with the in-sample backup)
  source: auto              # crashes (real ones), twin (imagined ones), or your module:Class
  needed: auto              # whether there is one; auto: if a shield or a class needs it
  ensemble: 2               # the worst member counts
  backup: auto              # whose future risk: insample, task, recovery or shielded
  discount: auto            # of risk, for each step to the violation
  expectile: auto           # of the in-sample value; lower trusts the best action more
  learns_online: auto       # from the violations of training too, so that offline data may hold none
  berth: auto               # metres from an obstacle within which risk rises to 1, so that near misses teach too
  violation_noise: auto     # standard deviations of noise on violating states, which gives a shield a margin
  violation_share: 0.1      # of each batch, which makes risk a score; null for a probability
  learning_rate: 0.002      # of the critic and the recovery policy
  polyak: 0.02              # how fast the target network follows
  huber: 0.05               # for iqn: errors below this are squared
  measure: auto             # for iqn: neutral, deviation, cvar, wang or cpw
  measure_level: auto       # the measure's parameter
  tail: upper               # the tail that the measure leans to; upper is averse
  twin:                     # the learned model of twin_rrl
    refits: auto            # the online steps at which twin and shield are fitted anew; with a trusted simulator, the first is 200 at the latest
    settles_at: auto        # at this step, a last refit closes the trusted region in on the data; 0 for never
    when_poor: auto         # stop or continue, if twin or shield fails its validation; stop on a machine
    horizon: auto           # imagined steps; enough for recovery to come to rest
    first_caution: 0.12     # more margin to keep before the first refit, or while the twin is poor
    gain_error: auto        # the share by which actuators may be off, or one for each; null, for a machine: the most that each bears, up to 0.2
    delay: auto             # the steps by which actuators may be later than in the data; 1 for a machine
    members: 4              # models, each on its own bootstrap sample
    dynamics_updates: auto  # of the twin's models, in each fit
    recovery_updates: auto  # of the recovery policy; a refit makes a quarter as many
    critic_updates: auto    # of the critic in a refit; the first fit makes pretrain.updates
    imagined_rows: auto     # that the critic learns from in a fit, or fewer in a shorter first fit
  width: 128                # units in each hidden layer
  depth: 2                  # hidden layers
  activation: relu          # relu, tanh or elu
  batch_size: 256           # rows in each update
  quantiles: 16             # for iqn: how many it learns
  fractions: random         # for iqn: fixed, random (IQN) or learned (FQF)

recovery:                   # the policy that the shield switches to
  policy: deterministic     # deterministic or gaussian
  fit: gradient             # follow the critic, or clone the data
  beta: 30.0                # cloning weighs each row by exp(beta (V - Q))

pretrain:                   # the first fit of critic and recovery
  updates: auto             # of the safety critic
  observation_noise: 0.0    # a standard deviation, drawn afresh for each batch
  threshold: 0.3            # of the shield that the shielded backup imagines offline
  warm_start: data/none     # a saved shield or agent; with `updates: 0` it is used as it is

penalty:                    # what the learner pays for risk
  type: auto                # none, reward, lagrangian, decaying, rcpo, cost_limit, margin, or your module:Class
  source: data/none         # the file with your own penalty, if that is not plugin.source
  multiplier: auto          # the penalty's first weight, in the task's reward
  learning_rate: auto       # of the multiplier
  threshold: auto           # the mean risk that the multiplier steers to; null, if you set cost_limit: that instead
  cost_limit: auto          # the mean cost of an episode that the method must keep
  aim: auto                 # the share of cost_limit that a multiplier steers to
  safety_margin: auto       # for margin: within this of a limit a step is charged; metres, or a share of the limit
  slope: auto               # for margin: violations that one unit of nearness counts as
  gains: auto               # of a cost limit's multiplier: proportional, integral and derivative

sac:                        # soft actor-critic
  critic: auto              # dqn (scalar) or iqn (quantile) reward critics
  ensemble: 2               # the lowest member counts
  layer_norm: auto          # normalise the critics' hidden layers
  policy: gaussian          # gaussian or deterministic
  update_ratio: auto        # updates a step
  burst: 1                  # updates are made this many at a time
  actor_interval: 2         # critic updates for each of the actor
  target_interval: 1        # critic updates for each of the target
  polyak: auto              # how fast the target network follows
  n_step: auto              # rewards summed before bootstrapping
  optimizer: auto           # adam, or soap: fewer, slower updates
  actor_learning_rate: auto # of the policy
  critic_learning_rate: auto # of the reward critics
  decay_share: 0.5          # the learning rates decay over this last share of the run
  temperature: auto         # fixed, or the first value of a learned one
  learn_temperature: auto   # steer the temperature to the target entropy
  temperature_learning_rate: 0.001 # of the temperature's logarithm
  target_entropy: auto      # in nats
  huber: 1.0                # for iqn: errors below this are squared
  measure: neutral          # for iqn: neutral, deviation, cvar, wang, cpw or adaptive
  measure_level: auto       # for adaptive: the risk at which boldness turns to caution
  tail: lower               # that the measure leans to; lower is averse
  width: 128                # units in each hidden layer
  depth: 2                  # hidden layers
  activation: relu          # relu, tanh or elu
  batch_size: 256           # rows in each update
  quantiles: 16             # for iqn: how many it learns
  fractions: random         # for iqn: fixed, random (IQN) or learned (FQF)

apg:                        # analytic policy gradients, through a twin
  batch_size: 64            # imagined paths in each update
  path_steps: auto          # of an imagined path, which must outlast the slowest motion; twice critic.twin.horizon
  update_ratio: 0.03        # updates a real step
  optimizer: soap           # adam or soap
  learning_rate: 0.001      # of the policy
  width: 128                # units in each hidden layer
  depth: 2                  # hidden layers
  activation: relu          # relu, tanh or elu

awr:                        # advantage-weighted regression
  round_steps: 2048         # steps between two rounds of learning
  kept_steps: 50000         # each round learns from the finished episodes among these
  trace_decay: 0.95         # the λ of TD(λ)
  beta: 1.0                 # cloning weighs each row by exp(advantage / beta)
  max_weight: 20.0          # the most that cloning weighs a row
  value_optimizer: adam     # adam, or sgd with momentum 0.9
  value_learning_rate: 0.001 # of the value network
  value_updates: 200        # in each round
  actor_optimizer: adam     # adam, or sgd with momentum 0.9
  actor_learning_rate: 0.001 # of the policy
  actor_updates: 200        # in each round
  noisy_layers: false       # explore by learned noise in the policy's weights
  width: 128                # units in each hidden layer
  depth: 2                  # hidden layers
  activation: relu          # relu, tanh or elu
  batch_size: 256           # rows in each update

iql:                        # the offline agent
  learner: auto             # iql; bc_safe or cost_iql, which keep penalty.cost_limit; or module:Class
  updates: auto             # 0 skips IQL
  use_replay: true          # learn from the online agent's replay
  files: data/none          # your own data to learn from, a file or a folder
  discount: 0.99            # of reward
  expectile: 0.7            # of the value; higher trusts the best action more
  beta: 3.0                 # cloning weighs each row by exp(beta advantage)
  max_weight: 100.0         # the most that cloning weighs a row
  reward_scale: auto        # from the task's reward to the learner's; null, for a plant's twin: by the data
  evaluations: 0            # evenly spaced, on their own episodes; their crashes count
  evaluation_episodes: 8    # in each periodic evaluation
  snapshots: 0              # evenly spaced agents to keep
  warm_start: data/none     # a saved IQL agent whose policy training starts from
  learning_rate: auto       # of Adam
  polyak: auto              # how fast the target network follows
  width: 128                # units in each hidden layer
  depth: 2                  # hidden layers
  activation: relu          # relu, tanh or elu
  batch_size: 256           # rows in each update

device: auto                # auto (the CPU), cpu or cuda; for the three stages that learn

bfloat16: auto              # auto, always or never; auto: if the processor has it, and the network is wide or compiled

runtime:                    # how the work is done
  workers: auto             # processes that step MuJoCo or your environments; 0 for none
  compile: auto             # compile the updates: true, false, or auto where the run is long enough
  checkpoint_seconds: 60.0  # between two saves of a stage's whole state
  max_violations: 1         # a machine stops at this many, lost steps included, until you acknowledge them
  tracking: true            # log to MLflow
