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
  penalty.multiplier: 1.0 # times the speed limit
  penalty.safety_margin: 0.08
  when task.can_fall is true: # a fall ends the charges too, and must never pay
    penalty.multiplier: 0.5
  when online.learner is sac:
    online.steps: 600000
    sac.optimizer: soap
    sac.layer_norm: true
  when online.learner is ppo:
    online.steps: 4000000
    online.envs: 32
    online.normalize_rewards: true
    online.ppo.round_steps: 8192
    online.ppo.epochs: 6
