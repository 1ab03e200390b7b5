"""Train an IQL agent on the online replay, the user's files, or both."""

from contextlib import ExitStack

import numpy as np

from saferl_core.common.settings import optional_path
from saferl_core.datasets.importers.mixing import Mixture
from saferl_core.datasets.past import with_past
from saferl_core.envs.backends import backend_of
from saferl_core.envs.factory import make_envs
from saferl_core.jobs.context import Context, Summary
from saferl_core.jobs.outputs import final_shield
from saferl_core.training.offline import OfflineTraining


def run(stage: Context) -> Summary:
    params, settings, workspace, task = stage.params, stage.params.iql, stage.workspace, stage.task
    has_replay = settings.use_replay and not workspace.record("train_online").skipped
    with Mixture(
        task, optional_path(settings.files), False, stage.resume, needs_reward=True
    ) as files:
        data = files.load(workspace.data / "train_online/replay.parquet" if has_replay else None)
    with ExitStack() as stack:
        envs = None
        if settings.evaluations:
            count = min(settings.evaluation_episodes, backend_of(task).batch)
            workers = stage.runtime.workers
            envs = stack.enter_context(
                make_envs(task, params.env, count, workers, tally=stage.tally)
            )
        shield = final_shield(workspace, task)
        stage.drive(job := OfflineTraining(params, task, with_past(task, data), shield, envs))
    job.save(stage.out)
    returns = np.bincount(np.unique(data.episode, return_inverse=True)[1], data.reward)
    return {"rows": len(data), "returns": [float(returns.min()), float(returns.max())]}
