"""params.yaml as a whole."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from saferl_core.agent.settings import RECOVERING_SHIELDS, ShieldSettings
from saferl_core.common.plugin import Plugin
from saferl_core.common.settings import AUTO, NO_FILE, Problems, Run, Seed, Settings, key, one_of
from saferl_core.common.sources import traits_of
from saferl_core.config.plugins import PluginSettings, class_for
from saferl_core.config.profiles import METHODS
from saferl_core.envs.settings import EnvSettings
from saferl_core.evaluation.settings import EvaluateSettings
from saferl_core.learners.apg.settings import ApgSettings
from saferl_core.learners.awr.settings import AwrSettings
from saferl_core.learners.iql.settings import IqlSettings
from saferl_core.learners.sac.settings import SacSettings
from saferl_core.learners.settings import OnlineSettings, PenaltySettings
from saferl_core.rollout.settings import SampleSettings
from saferl_core.runtime.settings import RuntimeSettings
from saferl_core.safety.settings import CriticSettings, PretrainSettings, RecoverySettings


class Params(Settings):
    method: Annotated[str, one_of((AUTO, *METHODS))] = key(
        AUTO, f"auto (twin_rrl wherever it can serve), {', '.join(METHODS)}"
    )
    preset: Literal["benchmark", "quick"] | None = key(
        None, "benchmark (Safety-Gymnasium's protocol), quick (to try a set-up), or null"
    )
    seed: Seed = key(0, "of everything that is random")
    env: EnvSettings = key(EnvSettings(), "the task")
    evaluate: EvaluateSettings = key(EvaluateSettings(), "changing these reruns only evaluate")
    plugin: PluginSettings = key(PluginSettings(), "a method of your own (docs/plugins.md)")
    online: OnlineSettings = key(OnlineSettings(), "learning by acting")
    shield: ShieldSettings = key(ShieldSettings(), "what overrules risky actions")
    sample: SampleSettings = key(SampleSettings(), "the offline data")
    critic: CriticSettings = key(CriticSettings(), "the safety critic")
    recovery: RecoverySettings = key(RecoverySettings(), "the policy that the shield switches to")
    pretrain: PretrainSettings = key(PretrainSettings(), "the first fit of critic and recovery")
    penalty: PenaltySettings = key(PenaltySettings(), "what the learner pays for risk")
    sac: SacSettings = key(SacSettings(), "soft actor-critic")
    apg: ApgSettings = key(ApgSettings(), "analytic policy gradients, through a twin")
    awr: AwrSettings = key(AwrSettings(), "advantage-weighted regression")
    iql: IqlSettings = key(IqlSettings(), "the offline agent")
    device: Literal["auto", "cpu", "cuda"] = key(
        "auto", "auto (the CPU), cpu or cuda; for the three stages that learn"
    )
    bfloat16: Literal["auto", "always", "never"] = key(
        "auto",
        "auto, always or never; auto: if the processor has it, and the network is wide or compiled",
    )
    runtime: RuntimeSettings = key(RuntimeSettings(), "how the work is done")

    @property
    def needs_critic(self) -> bool:
        return self.critic.needed

    @property
    def needs_recovery(self) -> bool:
        return needs_recovery(
            self.shield.type, self.critic.backup, self.critic.source, self.needs_critic
        )

    def part(self, slot: str) -> Any:
        """The class that fills it, with its keys set."""
        values = self.flat()
        return part_of(slot, values[slot], values).given(self.plugin.kwargs)

    @property
    def _learns_by_crashing(self) -> bool:
        needs_crashes = traits_of(self.critic.source).needs_crashes
        return needs_crashes or self.shield.type == "none" or self.sample.kind != "gentle"

    def problems(self, run: Run) -> Problems:
        yield (
            not run.task.has_cost and (self.needs_critic or self.penalty.type != "none"),
            f"method {self.method} avoids violations, but {run.task.id} reports no cost. Set "
            f"env.limits, env.violation termination, or env.cost_key to a key of its `info` "
            f"({', '.join(run.task.info_names) or 'it has none'}). Or use method sac or awr.",
        )
        if not run.backend.runs:
            yield from self._logs_problems(run)
        elif self.env.real:
            yield from self._real_problems()

    def _logs_problems(self, run: Run) -> Problems:
        yield (self.sample.files == NO_FILE, "env.id is logs, so set sample.files to them.")
        yield (
            not run.source.has_twin or self._learns_by_crashing,
            f"env.id is logs, and method {self.method} with these settings needs a task to step. "
            "Use twin_rrl with its shield, and leave sample.kind and pretrain.warm_start alone.",
        )
        for name in ("sample.steps", "online.steps", "evaluate.episodes"):
            yield (
                run[name] > 0,
                f"Logs cannot be stepped. Set {name} to auto, or env.id to a task.",
            )

    def _real_problems(self) -> Problems:
        yield (
            self.preset is not None,
            f"preset {self.preset} is for simulators. On a real machine, set it to null.",
        )
        yield (
            self._learns_by_crashing,
            f"env.real is true, and method {self.method} with these settings learns from crashes. "
            "Use twin_rrl with its shield, and leave sample.kind and pretrain.warm_start alone.",
        )
        yield (
            self.env.controller is None and self.sample.files == NO_FILE,
            "env.real needs a safe way to the first data. Set env.controller or sample.files.",
        )
        yield (
            bool(self.online.action_noise or self.evaluate.action_noise),
            "Action noise is added after the shield, so env.real refuses it. Set it to 0.",
        )
        yield (
            not self.env.violation_ends_episode,
            "A real machine must stop at a violation. Set env.violation_ends_episode to true.",
        )


def part_of(slot: str, name: str, values: Mapping[str, Any]) -> type[Plugin]:
    has_its_own = slot == "penalty.type" and values["penalty.source"] != NO_FILE
    section = "penalty" if has_its_own else "plugin"
    return class_for(slot, name, values[f"{section}.source"], section)


def needs_recovery(shield: str, backup: str, source: str, has_critic: bool) -> bool:
    critic_needs_it = not traits_of(source).needs_crashes or backup in ("recovery", "shielded")
    return shield in RECOVERING_SHIELDS or (has_critic and critic_needs_it)
