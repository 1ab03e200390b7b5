env:
  id: tanks:Tanks
  names: [upper, lower, wanted]
  action_names: [pump]
  limits:
    overflow: {entry: upper, high: 50}
    level: {entry: lower, low: 10, high: 46}
  controller: tanks:fill
  max_episode_steps: 200
  real: true
