env:
  id: cart_pole:CartPole
  names: [x, speed, angle, spin]
  action_names: [force]
  limits:
    rail: {entry: x, low: -1, high: 1}
    fall: {entry: angle, low: -0.3, high: 0.3}
  controller: cart_pole:balance
  max_episode_steps: 200
  real: true
