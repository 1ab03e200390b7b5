# `keys` are taken as if params.yaml had them, wherever that says `auto`. A `profile` is merged
# after those of the task and the method.

# Safety-Gymnasium's protocol.
benchmark:
  keys:
    env.violation_ends_episode: false
    penalty.cost_limit: 25.0
  # The published methods were measured on raw observations. These read shaped features.
  shaped: [auto, twin_rrl, margin_sac, margin_ppo]
  profile:
    iql.updates: 0
    evaluate.episodes: 100
    evaluate.report_episodes: 0
    evaluate.video_episodes: 0

# Every stage in seconds, to try a set-up.
quick:
  profile:
    sample.steps: {at most: 20000}
    pretrain.updates: 200
    critic.learns_online: true # so few random steps may hold no violation
    critic.twin.refits: []
    critic.twin.settles_at: 0
    critic.twin.dynamics_updates: 200
    critic.twin.recovery_updates: 20
    critic.twin.critic_updates: 200
    critic.twin.imagined_rows: 4000
    online.steps: 4096
    online.envs: {at most: 8}
    online.evaluation_episodes: 1
    online.ppo.round_steps: 1024
    sac.update_ratio: {at most: 0.125}
    iql.updates: 200
    evaluate.episodes: 2
    evaluate.reference_episodes: {at most: 1}
    evaluate.report_episodes: 0
    evaluate.video_episodes: 0
