"""params.yaml as a whole. Add no top-level section: an older project's dvc.yaml would not watch
it, and DVC refuses an older params.yaml that lacks one."""

from typing import Annotated, Literal

from saferl_core.agent.settings import ShieldSettings
from saferl_core.common.settings import Problems, Run, Seed, Settings, key, one_of
from saferl_core.config.methods import METHODS
from saferl_core.envs.settings import NEWEST_DEFAULTS, EnvSettings
from saferl_core.evaluation.settings import EvaluateSettings
from saferl_core.learners.awr.settings import AwrSettings
from saferl_core.learners.iql.settings import IqlSettings
from saferl_core.learners.sac.settings import SacSettings
from saferl_core.learners.settings import OnlineSettings, PenaltySettings
from saferl_core.rollout.settings import SampleSettings
from saferl_core.runtime.settings import RuntimeSettings
from saferl_core.safety.settings import CriticSettings, PretrainSettings, RecoverySettings

# Where a new project's file differs from what a missing key means.
SHIPPED = {"env.defaults": NEWEST_DEFAULTS}


class Params(Settings):
    method: Annotated[str, one_of(*METHODS)] = key("dea_rrl", ", ".join(METHODS))
    seed: Seed = key(0, "of everything that is random")
    env: EnvSettings = key(EnvSettings(), "the task")
    evaluate: EvaluateSettings = key(EvaluateSettings(), "changing these reruns only evaluate")
    online: OnlineSettings = key(OnlineSettings(), "learning by acting")
    shield: ShieldSettings = key(ShieldSettings(), "it changes acting")
    sample: SampleSettings = key(SampleSettings(), "the offline data")
    critic: CriticSettings = key(CriticSettings(), "the safety critic")
    recovery: RecoverySettings = key(RecoverySettings(), "what the shield does instead")
    pretrain: PretrainSettings = key(PretrainSettings(), "the first fit of those two")
    penalty: PenaltySettings = key(PenaltySettings(), "it changes learning")
    sac: SacSettings = key(SacSettings(), "soft actor-critic")
    awr: AwrSettings = key(AwrSettings(), "advantage-weighted regression")
    iql: IqlSettings = key(IqlSettings(), "the offline agent")
    device: Literal["auto", "cpu", "cuda"] = key(
        "auto", "auto, cpu or cuda; for the three stages that learn"
    )
    bfloat16: Literal["auto", "always", "never"] = key(
        "auto", "auto, always or never; auto: if the hardware has it and width >= 256"
    )
    runtime: RuntimeSettings = key(RuntimeSettings(), "these never change a result")

    @property
    def needs_critic(self) -> bool:
        return needs_critic(self.shield.type, self.penalty.type, self.sac.measure)

    @property
    def needs_recovery(self) -> bool:
        return needs_recovery(self.shield.type, self.critic.backup, self.needs_critic)

    def problems(self, run: Run) -> Problems:
        yield (
            not run.task.has_cost and (self.needs_critic or self.penalty.type != "none"),
            f"method {self.method} avoids violations, but {run.task.id} reports no cost. Set "
            "env.violation (info, termination or bounds), or use method sac or awr.",
        )


def needs_critic(shield: str, penalty: str, reward_measure: str) -> bool:
    return shield != "none" or penalty not in ("none", "reward") or reward_measure == "adaptive"


def needs_recovery(shield: str, backup: str, has_critic: bool) -> bool:
    return shield == "recovery" or (has_critic and backup in ("recovery", "shielded"))
