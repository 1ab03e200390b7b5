"""Measure every agent, with and without its shield, and give the experiment its row in MLflow."""

from saferl_core.common.records import DATA
from saferl_core.envs.factory import describe
from saferl_core.evaluation.evaluate import evaluate
from saferl_core.pipeline.stage import open_stage
from saferl_core.tracking.live import experiment_name
from saferl_core.tracking.results import publish_or_keep


def main() -> None:
    with open_stage("evaluate", lambda params: describe(params.env)) as stage:
        evaluate(stage.params, stage.task, stage.runtime.workers, stage.out)
        stage.finish({})
        if stage.runtime.tracking:
            publish_or_keep(DATA, experiment_name())


if __name__ == "__main__":
    main()
