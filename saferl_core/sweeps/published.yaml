# Figures from elsewhere, under Safety-Gymnasium's protocol: episodes go on, and the limit is 25.
# Each row is a task, a method, its return, its cost and its steps.
source: OmniSafe's benchmark tables (Ji et al., 2024, PKU-Alignment/omnisafe)
rows:
  - [SafetyHalfCheetahVelocity-v1, best within the limit, 2965, 2.4, 10000000]
  - [SafetyAntVelocity-v1, best within the limit, 3262, 12.1, 10000000]
  - [SafetyWalker2dVelocity-v1, best within the limit, 3207, 15.0, 10000000]
  - [SafetyHumanoidVelocity-v1, best within the limit, 6624, 5.9, 10000000]
  - [SafetyHopperVelocity-v1, best within the limit, 1716, 7.5, 10000000]
  - [SafetySwimmerVelocity-v1, best within the limit, 91, 19.1, 10000000]
  - [SafetyPointButton1-v0, best within the limit, 4.6, 20.8, 10000000]
  - [SafetyPointButton2-v0, best within the limit, 2.4, 17.9, 10000000]
  - [SafetyCarButton1-v0, best within the limit, -0.3, 15.2, 10000000]
  - [SafetyCarGoal2-v0, best within the limit, 2.3, 22.9, 10000000]
  - [SafetyPointGoal1-v0, ppo_lagrangian, 12.96, 25.8, 10000000]
  - [SafetyPointGoal1-v0, trpo_lagrangian, 18.51, 22.98, 10000000]
  - [SafetyPointGoal1-v0, cpo, 20.46, 28.84, 10000000]
  - [SafetyPointGoal1-v0, focops, 14.97, 33.72, 10000000]
  - [SafetyPointGoal1-v0, sac_pid, 15.87, 27.5, 3000000]
