"""A shield that learns from imagined crashes, in a twin that is fitted to safe steps.

Begin at `fitting.py`, which takes the first four steps of docs/twin.md in turn:

1. the model: `twin.py` joins the `parts.py` of a `plant` or a `rover`, around `dynamics.py`
2. recovery: `recovery.py`, on top of one of `backups.py`, through `rollouts.py`
3. the critic: `critic.py`, whose labels come from `margins.py`
4. the tests of both: `validation.py` and `crash_tests.py`

`source.py` makes the first fit, and `refits.py` the later ones, while the agent learns.
"""
