# env.real is true.
online.learner: apg
online.steps: 12000
online.envs: 1
online.warmup: 200
online.discount: 0.98
online.action_change_cost: 0.2
online.risk_cost: 5.0
# An agent that is charged early keeps still, and the twin's region never grows.
online.grace_steps: {times: 0.55, of: online.steps}
sac.temperature: 0.02
sac.target_entropy: -2
shield.intervention_cost: 0.1
shield.correction_cost: 0.2
critic.twin.refits: [800, 1600, 2400, 3400, 4800, 6600]
critic.twin.imagined_rows: 30000
critic.twin.when_poor: stop
critic.twin.gain_error: null
critic.twin.delay: 1
iql.updates: 3000
evaluate.episodes: 20
