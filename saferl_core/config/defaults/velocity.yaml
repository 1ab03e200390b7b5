# safety-gymnasium's velocity tasks.
sample.steps: 500000
sample.envs: 16
sample.feedback_share: 0.3
pretrain.updates: 20000
critic.learns_online: true # random actions rarely reach a speed limit
online.steps: 400000
online.envs: 8
online.warmup: 5000
sac.update_ratio: 0.25
iql.updates: 30000
runtime.workers: 16

when penalty.type is margin:
  penalty.multiplier: 0.5 # times the speed limit; a fall ends the charges too, and must never pay
  penalty.safety_margin: 0.08
  when online.learner is sac:
    online.steps: 600000
    sac.optimizer: soap
    sac.layer_norm: true
    sac.n_step: 2
    when task.alive_bonus is 0.0: # no fall ends an episode, so a hasty learner stays on its back
      online.warmup: 16000
    when task.crawls is true: # a stroke pays off hundreds of steps later
      online.steps: 300000
      online.discount: 0.999
      sac.n_step: 10
      sac.target_entropy: 0.25 # with less, it settles for one stroke and a glide
  when online.learner is ppo:
    online.steps: 1500000
    online.envs: 32
    online.normalize_rewards: true
    online.ppo.round_steps: 8192
    online.ppo.epochs: 6
    when task.has_many_joints is true:
      online.steps: {times: 3}
      online.ppo.round_steps: {times: 2}
