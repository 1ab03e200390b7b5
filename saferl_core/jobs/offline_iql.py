"""Train an IQL agent on the online replay, the user's files, or both."""

from contextlib import ExitStack
from typing import Any

from saferl_core.common.plugin import mentions
from saferl_core.common.settings import optional_path
from saferl_core.datasets.episodes import episode_sums, whole_episodes
from saferl_core.datasets.past import with_past
from saferl_core.envs.backends import backend_of
from saferl_core.importers.mixing import Mixture, Needs
from saferl_core.jobs.context import Context, Summary
from saferl_core.jobs.outputs import final_shield
from saferl_core.rollout.factory import make_envs
from saferl_core.training.offline import OfflineTraining


def run(stage: Context) -> Summary:
    params, settings, workspace, task = stage.params, stage.params.iql, stage.workspace, stage.task
    has_replay = settings.use_replay and not workspace.record("train_online").skipped
    keeps_a_limit = params.part("iql.learner").kind == "cost_limit"
    needs = Needs(reward=True, episode_order=keeps_a_limit or bool(task.layout.depth))
    with Mixture(task, optional_path(settings.files), needs, stage.resume) as files:
        data = files.load(workspace.data / "train_online/replay.parquet" if has_replay else None)
    with ExitStack() as stack:
        envs = None
        if settings.evaluations:
            count = min(settings.evaluation_episodes, backend_of(task).batch)
            workers = stage.runtime.workers
            envs = stack.enter_context(
                make_envs(task, params.env, count, workers, counter=stage.counter)
            )
        shield = final_shield(workspace, task)
        stage.drive(job := OfflineTraining(params, task, with_past(task, data), shield, envs))
    job.save(stage.out)
    summary: dict[str, Any] = {"rows": len(data)}
    if keeps_a_limit or mentions(params.part("iql.learner"), "cost_limit"):
        summary["cost_limit"] = params.penalty.cost_limit
    # A return can be normalised only by data that other runs share.
    if not has_replay and files.are_in_order and len(whole := whole_episodes(data, task, False)):
        returns = episode_sums(whole, whole.reward)
        summary["returns"] = [float(returns.min()), float(returns.max())]
    return summary
