env:
  id: reactor:Reactor
  names: [reactant, temperature]
  action_names: [coolant]
  limits:
    runaway: {entry: temperature, high: 355}
  controller: reactor:hold
  max_episode_steps: 200
  real: true
