env:
  id: fan:Fan
  names: [amps, rpm, wanted]
  action_names: [volts]
  limits:
    fuse: {entry: amps, low: -15, high: 15}
    overspeed: {entry: rpm, high: 3200}
  controller: fan:follow
  max_episode_steps: 200
  real: true
