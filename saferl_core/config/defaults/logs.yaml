# A machine that is known from its logs alone. Nothing can be stepped.
sample.steps: 0
online.steps: 0
iql.updates: 0
evaluate.episodes: 0
critic.twin.when_poor: continue
critic.twin.gain_error: null
critic.twin.delay: 1
