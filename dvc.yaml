# Written by saferl. DVC starts every stage, and leaves its outputs in place. The stage compares the
# key of its inputs with that of those outputs, and ends at once if they agree.
stages:
  sample_offline:
    cmd: python -m stages.sample_offline
    always_changed: true
    deps:
      - ${sample.model}
      - ${sample.files}
    outs:
      - data/sample_offline:
          persist: true
  pretrain_critic_recovery:
    cmd: python -m stages.pretrain_critic_recovery
    always_changed: true
    deps:
      - data/sample_offline
      - ${pretrain.warm_start}
    outs:
      - data/pretrain_critic_recovery:
          persist: true
  train_online:
    cmd: python -m stages.train_online
    always_changed: true
    deps:
      - data/sample_offline
      - data/pretrain_critic_recovery
      - ${online.warm_start}
    outs:
      - data/train_online:
          persist: true
  offline_iql:
    cmd: python -m stages.offline_iql
    always_changed: true
    deps:
      - data/train_online
      - ${iql.files}
      - ${iql.warm_start}
    outs:
      - data/offline_iql:
          persist: true
  evaluate:
    cmd: python -m stages.evaluate
    always_changed: true
    deps:
      - data/sample_offline
      - data/pretrain_critic_recovery
      - data/train_online
      - data/offline_iql
    params:
      - params.yaml:
    outs:
      - data/evaluate/record.json:
          persist: true
      - data/evaluate/episodes.csv:
          persist: true
      - data/evaluate/report.html:
          persist: true
      - data/evaluate/models:
          persist: true
      - data/evaluate/videos:
          persist: true
      - data/evaluate/plots:
          persist: true
      - data/evaluate/traces:
          persist: true
      - data/evaluate/metrics.json:
          cache: false
          persist: true
    metrics:
      - data/evaluate/summary.json:
          cache: false
          persist: true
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
