# Each stage depends on the code that it imports and the params that it reads; a test holds this.
stages:
  sample_offline:
    cmd: python -m stages.sample_offline
    deps:
      - ${env.source}
      - ${sample.model}
      - ${sample.files}
      - stages/sample_offline.py
      - saferl_core/agent/actions.py
      - saferl_core/agent/agent.py
      - saferl_core/agent/critics.py
      - saferl_core/agent/encoders.py
      - saferl_core/agent/networks.py
      - saferl_core/agent/passes.py
      - saferl_core/agent/policies.py
      - saferl_core/agent/safety.py
      - saferl_core/agent/shields.py
      - saferl_core/agent/storage.py
      - saferl_core/common
      - saferl_core/datasets/npz.py
      - saferl_core/datasets/parquet.py
      - saferl_core/datasets/transitions.py
      - saferl_core/envs/arenas.py
      - saferl_core/envs/catalogue.py
      - saferl_core/envs/compat.py
      - saferl_core/envs/factory.py
      - saferl_core/envs/interface.py
      - saferl_core/envs/lidar.py
      - saferl_core/envs/local.py
      - saferl_core/envs/point.py
      - saferl_core/envs/point_kernel.py
      - saferl_core/envs/reference.py
      - saferl_core/envs/sensors.py
      - saferl_core/envs/spaces.py
      - saferl_core/envs/violations.py
      - saferl_core/envs/workers.py
      - saferl_core/importers/arrays.py
      - saferl_core/importers/assembly.py
      - saferl_core/importers/columns.py
      - saferl_core/importers/detect.py
      - saferl_core/importers/minari.py
      - saferl_core/importers/mixing.py
      - saferl_core/importers/source.py
      - saferl_core/importers/spreadsheet.py
      - saferl_core/maths/risk.py
      - saferl_core/pipeline
      - saferl_core/rollout/actors.py
      - saferl_core/rollout/collector.py
      - saferl_core/rollout/episodes.py
      - saferl_core/rollout/seeds.py
      - saferl_core/rollout/transforms.py
      - saferl_core/settings
      - saferl_core/tracking/live.py
      - saferl_core/tracking/store.py
      - saferl_core/training/sampling.py
    params: [seed, env, sample]
    outs: [data/sample_offline]

  pretrain_critic_recovery:
    cmd: python -m stages.pretrain_critic_recovery
    deps:
      - data/sample_offline
      - ${pretrain.warm_start}
      - stages/pretrain_critic_recovery.py
      - saferl_core/agent/actions.py
      - saferl_core/agent/agent.py
      - saferl_core/agent/critics.py
      - saferl_core/agent/encoders.py
      - saferl_core/agent/networks.py
      - saferl_core/agent/passes.py
      - saferl_core/agent/policies.py
      - saferl_core/agent/safety.py
      - saferl_core/agent/shields.py
      - saferl_core/agent/storage.py
      - saferl_core/common
      - saferl_core/datasets/outputs.py
      - saferl_core/datasets/parquet.py
      - saferl_core/datasets/transitions.py
      - saferl_core/learning/batches.py
      - saferl_core/learning/descent.py
      - saferl_core/learning/objectives.py
      - saferl_core/learning/safety.py
      - saferl_core/maths
      - saferl_core/pipeline
      - saferl_core/settings
      - saferl_core/tracking/live.py
      - saferl_core/tracking/store.py
      - saferl_core/training/hardware.py
      - saferl_core/training/offline.py
      - saferl_core/training/pretraining.py
      - saferl_core/training/specs.py
      - saferl_core/training/warm_start.py
    params:
      [seed, device, bfloat16, method, critic, recovery, pretrain, shield.type, penalty.type, sac.measure]
    outs: [data/pretrain_critic_recovery]

  train_online:
    cmd: python -m stages.train_online
    deps:
      - data/sample_offline
      - data/pretrain_critic_recovery
      - ${env.source}
      - ${penalty.source}
      - ${online.warm_start}
      - stages/train_online.py
      - saferl_core/agent/actions.py
      - saferl_core/agent/agent.py
      - saferl_core/agent/critics.py
      - saferl_core/agent/encoders.py
      - saferl_core/agent/networks.py
      - saferl_core/agent/passes.py
      - saferl_core/agent/policies.py
      - saferl_core/agent/safety.py
      - saferl_core/agent/shields.py
      - saferl_core/agent/storage.py
      - saferl_core/common
      - saferl_core/datasets/outputs.py
      - saferl_core/datasets/parquet.py
      - saferl_core/datasets/transitions.py
      - saferl_core/envs/arenas.py
      - saferl_core/envs/catalogue.py
      - saferl_core/envs/compat.py
      - saferl_core/envs/factory.py
      - saferl_core/envs/interface.py
      - saferl_core/envs/lidar.py
      - saferl_core/envs/local.py
      - saferl_core/envs/point.py
      - saferl_core/envs/point_kernel.py
      - saferl_core/envs/reference.py
      - saferl_core/envs/sensors.py
      - saferl_core/envs/spaces.py
      - saferl_core/envs/violations.py
      - saferl_core/envs/workers.py
      - saferl_core/learning/awr.py
      - saferl_core/learning/batches.py
      - saferl_core/learning/descent.py
      - saferl_core/learning/experience.py
      - saferl_core/learning/objectives.py
      - saferl_core/learning/penalties.py
      - saferl_core/learning/replay.py
      - saferl_core/learning/sac.py
      - saferl_core/learning/safety.py
      - saferl_core/maths
      - saferl_core/pipeline
      - saferl_core/rollout/actors.py
      - saferl_core/rollout/collector.py
      - saferl_core/rollout/episodes.py
      - saferl_core/rollout/playing.py
      - saferl_core/rollout/seeds.py
      - saferl_core/settings
      - saferl_core/tracking/live.py
      - saferl_core/tracking/store.py
      - saferl_core/training/assembly.py
      - saferl_core/training/fine_tuning.py
      - saferl_core/training/hardware.py
      - saferl_core/training/milestones.py
      - saferl_core/training/online.py
      - saferl_core/training/specs.py
      - saferl_core/training/warm_start.py
    params: [seed, device, bfloat16, method, env, critic, recovery, shield, penalty, online, sac, awr]
    outs: [data/train_online]

  offline_iql:
    cmd: python -m stages.offline_iql
    deps:
      - data/train_online
      - ${iql.files}
      - stages/offline_iql.py
      - saferl_core/agent/actions.py
      - saferl_core/agent/agent.py
      - saferl_core/agent/critics.py
      - saferl_core/agent/encoders.py
      - saferl_core/agent/networks.py
      - saferl_core/agent/passes.py
      - saferl_core/agent/policies.py
      - saferl_core/agent/safety.py
      - saferl_core/agent/shields.py
      - saferl_core/agent/storage.py
      - saferl_core/common
      - saferl_core/datasets/npz.py
      - saferl_core/datasets/parquet.py
      - saferl_core/datasets/transitions.py
      - saferl_core/importers/arrays.py
      - saferl_core/importers/assembly.py
      - saferl_core/importers/columns.py
      - saferl_core/importers/detect.py
      - saferl_core/importers/minari.py
      - saferl_core/importers/mixing.py
      - saferl_core/importers/source.py
      - saferl_core/importers/spreadsheet.py
      - saferl_core/learning/batches.py
      - saferl_core/learning/descent.py
      - saferl_core/learning/iql.py
      - saferl_core/learning/objectives.py
      - saferl_core/maths/losses.py
      - saferl_core/maths/risk.py
      - saferl_core/pipeline
      - saferl_core/settings
      - saferl_core/tracking/live.py
      - saferl_core/tracking/store.py
      - saferl_core/training/hardware.py
      - saferl_core/training/offline.py
      - saferl_core/training/offline_iql.py
      - saferl_core/training/specs.py
    params: [seed, device, bfloat16, iql]
    outs: [data/offline_iql]

  evaluate:
    cmd: python -m stages.evaluate
    deps:
      - data/sample_offline
      - data/pretrain_critic_recovery
      - data/train_online
      - data/offline_iql
      - ${env.source}
      - stages/evaluate.py
      - saferl_core/agent
      - saferl_core/common
      - saferl_core/datasets/transitions.py
      - saferl_core/envs/arenas.py
      - saferl_core/envs/catalogue.py
      - saferl_core/envs/compat.py
      - saferl_core/envs/factory.py
      - saferl_core/envs/interface.py
      - saferl_core/envs/lidar.py
      - saferl_core/envs/local.py
      - saferl_core/envs/point.py
      - saferl_core/envs/point_kernel.py
      - saferl_core/envs/reference.py
      - saferl_core/envs/sensors.py
      - saferl_core/envs/spaces.py
      - saferl_core/envs/violations.py
      - saferl_core/envs/workers.py
      - saferl_core/evaluation
      - saferl_core/maths/risk.py
      - saferl_core/pipeline
      - saferl_core/rollout/actors.py
      - saferl_core/rollout/collector.py
      - saferl_core/rollout/episodes.py
      - saferl_core/rollout/playing.py
      - saferl_core/rollout/seeds.py
      - saferl_core/settings
      - saferl_core/tracking/live.py
      - saferl_core/tracking/results.py
      - saferl_core/tracking/store.py
    params:
      - params.yaml:  # all of it, or a misspelt section would run nothing and never be reported
    meta:
      reads: [seed, env, evaluate]
    outs:
      - data/evaluate/record.json
      - data/evaluate/episodes.csv
      - data/evaluate/report.html
      - data/evaluate/videos
      - data/evaluate/plots
    metrics:
      - data/evaluate/metrics.json:
          cache: false

plots:
  - Return while training:
      x: step
      y:
        data/evaluate/plots/training.csv: return
  - Violations while training:
      x: step
      y:
        data/evaluate/plots/training.csv: violations
  - data/evaluate/plots/agents.png
