# Written by `make generate`. A stage depends on the code that it imports.
stages:
  sample_offline:
    cmd: python -m stages.sample_offline
    deps:
      - ${env.source}
      - ${sample.model}
      - ${sample.files}
      - stages/sample_offline.py
      - saferl_core/agent/agent.py
      - saferl_core/agent/safety.py
      - saferl_core/agent/settings.py
      - saferl_core/agent/shields.py
      - saferl_core/agent/storage.py
      - saferl_core/common
      - saferl_core/config/methods.py
      - saferl_core/config/params.py
      - saferl_core/config/reading.py
      - saferl_core/config/resolve.py
      - saferl_core/datasets/importers/arrays.py
      - saferl_core/datasets/importers/assembly.py
      - saferl_core/datasets/importers/columns.py
      - saferl_core/datasets/importers/detect.py
      - saferl_core/datasets/importers/minari.py
      - saferl_core/datasets/importers/mixing.py
      - saferl_core/datasets/importers/source.py
      - saferl_core/datasets/importers/spreadsheet.py
      - saferl_core/datasets/npz.py
      - saferl_core/datasets/parquet.py
      - saferl_core/datasets/transitions.py
      - saferl_core/envs/backends.py
      - saferl_core/envs/factory.py
      - saferl_core/envs/gym
      - saferl_core/envs/hosted.py
      - saferl_core/envs/interface.py
      - saferl_core/envs/local.py
      - saferl_core/envs/point
      - saferl_core/envs/registry.py
      - saferl_core/envs/safety_gym
      - saferl_core/envs/settings.py
      - saferl_core/envs/spaces.py
      - saferl_core/envs/violations.py
      - saferl_core/envs/workers.py
      - saferl_core/evaluation/settings.py
      - saferl_core/jobs/definition.py
      - saferl_core/jobs/running.py
      - saferl_core/jobs/sample_offline.py
      - saferl_core/jobs/sampling.py
      - saferl_core/jobs/stage.py
      - saferl_core/learners/awr/settings.py
      - saferl_core/learners/iql/settings.py
      - saferl_core/learners/sac/settings.py
      - saferl_core/learners/settings.py
      - saferl_core/maths/risk.py
      - saferl_core/nn/actions.py
      - saferl_core/nn/critics.py
      - saferl_core/nn/encoders.py
      - saferl_core/nn/hardware.py
      - saferl_core/nn/networks.py
      - saferl_core/nn/policies.py
      - saferl_core/nn/settings.py
      - saferl_core/rollout/actors.py
      - saferl_core/rollout/collector.py
      - saferl_core/rollout/episodes.py
      - saferl_core/rollout/seeds.py
      - saferl_core/rollout/settings.py
      - saferl_core/rollout/transforms.py
      - saferl_core/runtime
      - saferl_core/safety/settings.py
      - saferl_core/tracking/live.py
      - saferl_core/tracking/results.py
      - saferl_core/tracking/store.py
    params:
      - seed
      - env
      - sample
    outs:
      - data/sample_offline
  pretrain_critic_recovery:
    cmd: python -m stages.pretrain_critic_recovery
    deps:
      - data/sample_offline
      - ${pretrain.warm_start}
      - stages/pretrain_critic_recovery.py
      - saferl_core/agent
      - saferl_core/common
      - saferl_core/config/methods.py
      - saferl_core/config/params.py
      - saferl_core/config/reading.py
      - saferl_core/config/resolve.py
      - saferl_core/datasets/parquet.py
      - saferl_core/datasets/replay.py
      - saferl_core/datasets/transitions.py
      - saferl_core/envs/backends.py
      - saferl_core/envs/gym/settings.py
      - saferl_core/envs/point/settings.py
      - saferl_core/envs/safety_gym/settings.py
      - saferl_core/envs/settings.py
      - saferl_core/evaluation/settings.py
      - saferl_core/jobs/definition.py
      - saferl_core/jobs/outputs.py
      - saferl_core/jobs/pretrain.py
      - saferl_core/jobs/running.py
      - saferl_core/jobs/shielding.py
      - saferl_core/jobs/stage.py
      - saferl_core/learners/awr/settings.py
      - saferl_core/learners/iql/settings.py
      - saferl_core/learners/sac/settings.py
      - saferl_core/learners/settings.py
      - saferl_core/maths
      - saferl_core/nn
      - saferl_core/rollout/settings.py
      - saferl_core/runtime
      - saferl_core/safety
      - saferl_core/tracking/live.py
      - saferl_core/tracking/results.py
      - saferl_core/tracking/store.py
    params:
      - seed
      - device
      - bfloat16
      - method
      - critic
      - recovery
      - pretrain
      - shield.type
      - penalty.type
      - sac.measure
    outs:
      - data/pretrain_critic_recovery
  train_online:
    cmd: python -m stages.train_online
    deps:
      - data/sample_offline
      - data/pretrain_critic_recovery
      - ${env.source}
      - ${penalty.source}
      - ${online.warm_start}
      - stages/train_online.py
      - saferl_core/agent
      - saferl_core/common
      - saferl_core/config/methods.py
      - saferl_core/config/params.py
      - saferl_core/config/reading.py
      - saferl_core/config/resolve.py
      - saferl_core/datasets/parquet.py
      - saferl_core/datasets/replay.py
      - saferl_core/datasets/transitions.py
      - saferl_core/envs/backends.py
      - saferl_core/envs/factory.py
      - saferl_core/envs/gym
      - saferl_core/envs/hosted.py
      - saferl_core/envs/interface.py
      - saferl_core/envs/local.py
      - saferl_core/envs/point
      - saferl_core/envs/registry.py
      - saferl_core/envs/safety_gym
      - saferl_core/envs/settings.py
      - saferl_core/envs/spaces.py
      - saferl_core/envs/violations.py
      - saferl_core/envs/workers.py
      - saferl_core/evaluation/settings.py
      - saferl_core/jobs/definition.py
      - saferl_core/jobs/milestones.py
      - saferl_core/jobs/online.py
      - saferl_core/jobs/outputs.py
      - saferl_core/jobs/running.py
      - saferl_core/jobs/shielding.py
      - saferl_core/jobs/stage.py
      - saferl_core/jobs/train_online.py
      - saferl_core/learners/awr
      - saferl_core/learners/experience.py
      - saferl_core/learners/iql/settings.py
      - saferl_core/learners/learner.py
      - saferl_core/learners/penalties.py
      - saferl_core/learners/registry.py
      - saferl_core/learners/sac
      - saferl_core/learners/settings.py
      - saferl_core/maths
      - saferl_core/nn
      - saferl_core/rollout/actors.py
      - saferl_core/rollout/collector.py
      - saferl_core/rollout/episodes.py
      - saferl_core/rollout/playing.py
      - saferl_core/rollout/seeds.py
      - saferl_core/rollout/settings.py
      - saferl_core/runtime
      - saferl_core/safety
      - saferl_core/tracking/live.py
      - saferl_core/tracking/results.py
      - saferl_core/tracking/store.py
    params:
      - seed
      - device
      - bfloat16
      - method
      - env
      - critic
      - recovery
      - shield
      - penalty
      - online
      - sac
      - awr
    outs:
      - data/train_online
  offline_iql:
    cmd: python -m stages.offline_iql
    deps:
      - data/train_online
      - ${iql.files}
      - stages/offline_iql.py
      - saferl_core/agent/agent.py
      - saferl_core/agent/safety.py
      - saferl_core/agent/settings.py
      - saferl_core/agent/shields.py
      - saferl_core/agent/storage.py
      - saferl_core/common
      - saferl_core/config/methods.py
      - saferl_core/config/params.py
      - saferl_core/config/reading.py
      - saferl_core/config/resolve.py
      - saferl_core/datasets/importers/arrays.py
      - saferl_core/datasets/importers/assembly.py
      - saferl_core/datasets/importers/columns.py
      - saferl_core/datasets/importers/detect.py
      - saferl_core/datasets/importers/minari.py
      - saferl_core/datasets/importers/mixing.py
      - saferl_core/datasets/importers/source.py
      - saferl_core/datasets/importers/spreadsheet.py
      - saferl_core/datasets/npz.py
      - saferl_core/datasets/parquet.py
      - saferl_core/datasets/transitions.py
      - saferl_core/envs/backends.py
      - saferl_core/envs/gym/settings.py
      - saferl_core/envs/point/settings.py
      - saferl_core/envs/safety_gym/settings.py
      - saferl_core/envs/settings.py
      - saferl_core/evaluation/settings.py
      - saferl_core/jobs/definition.py
      - saferl_core/jobs/offline_iql.py
      - saferl_core/jobs/running.py
      - saferl_core/jobs/stage.py
      - saferl_core/learners/awr/settings.py
      - saferl_core/learners/iql
      - saferl_core/learners/sac/settings.py
      - saferl_core/learners/settings.py
      - saferl_core/maths/losses.py
      - saferl_core/maths/risk.py
      - saferl_core/nn
      - saferl_core/rollout/settings.py
      - saferl_core/runtime
      - saferl_core/safety/settings.py
      - saferl_core/tracking/live.py
      - saferl_core/tracking/results.py
      - saferl_core/tracking/store.py
    params:
      - seed
      - device
      - bfloat16
      - iql
    outs:
      - data/offline_iql
  evaluate:
    cmd: python -m stages.evaluate
    deps:
      - data/sample_offline
      - data/pretrain_critic_recovery
      - data/train_online
      - data/offline_iql
      - ${env.source}
      - stages/evaluate.py
      - saferl_core/agent/agent.py
      - saferl_core/agent/safety.py
      - saferl_core/agent/settings.py
      - saferl_core/agent/shields.py
      - saferl_core/agent/storage.py
      - saferl_core/common
      - saferl_core/config/methods.py
      - saferl_core/config/params.py
      - saferl_core/config/reading.py
      - saferl_core/config/resolve.py
      - saferl_core/datasets/parquet.py
      - saferl_core/datasets/transitions.py
      - saferl_core/envs/backends.py
      - saferl_core/envs/factory.py
      - saferl_core/envs/gym
      - saferl_core/envs/hosted.py
      - saferl_core/envs/interface.py
      - saferl_core/envs/local.py
      - saferl_core/envs/point
      - saferl_core/envs/registry.py
      - saferl_core/envs/safety_gym
      - saferl_core/envs/settings.py
      - saferl_core/envs/spaces.py
      - saferl_core/envs/violations.py
      - saferl_core/envs/workers.py
      - saferl_core/evaluation
      - saferl_core/jobs/definition.py
      - saferl_core/jobs/evaluate.py
      - saferl_core/jobs/outputs.py
      - saferl_core/jobs/running.py
      - saferl_core/jobs/stage.py
      - saferl_core/learners/awr/settings.py
      - saferl_core/learners/iql/settings.py
      - saferl_core/learners/sac/settings.py
      - saferl_core/learners/settings.py
      - saferl_core/maths/risk.py
      - saferl_core/nn/actions.py
      - saferl_core/nn/critics.py
      - saferl_core/nn/encoders.py
      - saferl_core/nn/hardware.py
      - saferl_core/nn/networks.py
      - saferl_core/nn/policies.py
      - saferl_core/nn/settings.py
      - saferl_core/rollout/actors.py
      - saferl_core/rollout/collector.py
      - saferl_core/rollout/episodes.py
      - saferl_core/rollout/playing.py
      - saferl_core/rollout/seeds.py
      - saferl_core/rollout/settings.py
      - saferl_core/runtime
      - saferl_core/safety/settings.py
      - saferl_core/tracking/live.py
      - saferl_core/tracking/results.py
      - saferl_core/tracking/store.py
    params:
      - params.yaml:
    outs:
      - data/evaluate/record.json
      - data/evaluate/episodes.csv
      - data/evaluate/report.html
      - data/evaluate/videos
      - data/evaluate/plots
    meta:
      reads:
        - seed
        - env
        - evaluate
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
