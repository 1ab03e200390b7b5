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
