# Navigation on legs. Random actions take them nowhere, so a critic's first violations are the learner's.
sample.steps: 200000
pretrain.updates: 2000
critic.learns_online: true
critic.berth: 0.2 # from a few hundred crashes, it would learn the joints' angles and not the lidar
online.steps: 1200000
online.discount: 0.98 # a bolder learner's crashes have not been measured on legs
sac.optimizer: adam
sac.update_ratio: 0.0625

when online.learner is ppo:
  online.steps: 4000000
