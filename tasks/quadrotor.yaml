env:
  id: quadrotor:Quadrotor
  names: [x, z, tilt, vx, vz, spin]
  action_names: [left, right]
  limits:
    wall: {entry: x, low: -1.5, high: 1.5}
    height: {entry: z, low: 0.25, high: 2.5}
    tilt: {entry: tilt, low: -0.5, high: 0.5}
  controller: quadrotor:hover
  max_episode_steps: 200
  real: true
