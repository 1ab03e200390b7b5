"""The keys of params.yaml, which is where each is explained.

A field is typed as what it holds once resolved. One whose default is AUTO also accepts `auto`.
"""

from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
)

from saferl_core.common.errors import nearest
from saferl_core.settings.methods import METHODS

AUTO: Any = "auto"
NO_FILE = "data/none"  # DVC cannot depend on an empty path, so "no file" is a tracked placeholder
PENALTY_TYPES = ("none", "reward", "lagrangian", "decaying", "rcpo")

Share = Annotated[float, Field(ge=0, le=1)]
OpenShare = Annotated[float, Field(gt=0, lt=1)]
Rate = Annotated[float, Field(gt=0, le=1)]
Ensemble = Annotated[int, Field(ge=1, le=64)]
Envs = Annotated[int, Field(ge=1, le=4096)]
Path = Annotated[str, Field(min_length=1)]
Bound = Annotated[list[float | None], Field(min_length=3, max_length=3)]
Activation = Literal["relu", "tanh", "elu"]
MeasureName = Literal["neutral", "deviation", "cvar", "wang", "cpw"]


def _one_of(choices: tuple[str, ...], or_reference: bool = False) -> AfterValidator:
    def check(value: str) -> str:
        if value in choices or (or_reference and ":" in value):
            return value
        raise ValueError(f"Did you mean {nearest(value, choices)}? Choices: {', '.join(choices)}")

    return AfterValidator(check)


class Section(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, allow_inf_nan=False)

    @field_validator("*", mode="wrap")
    @classmethod
    def _allow_auto(
        cls, value: Any, validate: ValidatorFunctionWrapHandler, info: ValidationInfo
    ) -> Any:
        if value == AUTO and cls.model_fields[str(info.field_name)].default == AUTO:
            return value
        if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
            value = int(value)  # 1e6 is a natural way to write a budget
        return validate(value)


class NetworkSettings(Section):
    width: Annotated[int, Field(ge=1, le=8192)] = 128
    depth: Annotated[int, Field(ge=1, le=16)] = 2
    activation: Activation = "relu"
    batch_size: Annotated[int, Field(ge=2, le=65536)] = 256


class QuantileSettings(NetworkSettings):
    quantiles: Annotated[int, Field(ge=2, le=256)] = 16
    fractions: Literal["fixed", "random", "learned"] = "random"
    measure_level: PositiveFloat = AUTO


class EnvSettings(Section):
    id: Path = "SafetyPointGoal1-v0"
    backend: Literal["fast", "reference", "gymnasium"] = AUTO
    source: Path = "tasks"
    kwargs: dict[str, Any] = {}
    max_episode_steps: PositiveInt = AUTO
    action_limit: PositiveFloat | None = None
    violation: Literal["cost", "info", "termination", "bounds", "none"] = AUTO
    cost_key: str = "cost"
    bounds: list[Bound] = []
    violation_ends_episode: bool = True


class SampleSettings(Section):
    steps: NonNegativeInt = AUTO
    episodes: PositiveInt | None = None
    violations: PositiveInt | None = None
    horizon: PositiveInt | None = None
    episode_limit: PositiveInt | None = None
    envs: Envs = AUTO
    actions: Literal["random", "task", "recovery", "mixed"] = "random"
    model: Path = NO_FILE
    exploration: NonNegativeFloat = 1.0
    random_share: Share = 0.5
    hold: PositiveInt = AUTO
    feedback_share: Share = AUTO
    action_noise: NonNegativeFloat = 0.0
    last: NonNegativeInt = AUTO
    keep_share: Share = 0.05
    absorbing: bool = False
    frames: bool = False
    files: Path = NO_FILE


class CriticSettings(QuantileSettings):
    type: Literal["dqn", "iqn", "iql"] = AUTO
    ensemble: Ensemble = 2
    backup: Literal["insample", "task", "recovery", "shielded"] = AUTO
    discount: OpenShare = AUTO
    expectile: OpenShare = AUTO
    learning_rate: PositiveFloat = 2e-3
    polyak: Rate = 0.02
    violation_share: OpenShare | None = 0.1
    huber: PositiveFloat = 0.05
    measure: MeasureName = AUTO
    tail: Literal["upper", "lower"] = "upper"


class RecoverySettings(Section):
    policy: Literal["deterministic", "gaussian"] = "deterministic"
    fit: Literal["gradient", "clone"] = "gradient"
    beta: PositiveFloat = 30.0


class PretrainSettings(Section):
    updates: NonNegativeInt = AUTO
    observation_noise: NonNegativeFloat = 0.0
    threshold: Share = 0.3
    warm_start: Path = NO_FILE


class ShieldSettings(Section):
    type: Literal["none", "recovery", "filter"] = AUTO
    threshold: Share = AUTO
    candidates: Annotated[int, Field(ge=2, le=10_000)] = 100
    explore: bool = False
    intervention_cost: NonNegativeFloat = AUTO


class PenaltySettings(Section):
    type: Annotated[str, _one_of(PENALTY_TYPES, or_reference=True)] = AUTO
    source: Path = NO_FILE
    multiplier: NonNegativeFloat = AUTO
    learning_rate: PositiveFloat = AUTO
    threshold: Share = AUTO


class OnlineSettings(Section):
    learner: Literal["sac", "awr"] = AUTO
    steps: NonNegativeInt = AUTO
    envs: Envs = AUTO
    warmup: NonNegativeInt = AUTO
    buffer: PositiveInt = AUTO
    discount: Annotated[float, Field(ge=0, lt=1)] = AUTO
    reward_scale: PositiveFloat = AUTO
    normalize_observations: bool = AUTO
    normalize_rewards: bool = False
    critic_update_ratio: NonNegativeFloat = AUTO
    recovery_update_ratio: NonNegativeFloat = AUTO
    observation_noise: NonNegativeFloat = 0.0
    action_noise: NonNegativeFloat = 0.0
    evaluations: Annotated[int, Field(ge=0, le=1000)] = 5
    evaluation_episodes: PositiveInt = AUTO
    snapshots: Annotated[int, Field(ge=0, le=1000)] = 4
    warm_start: Path = NO_FILE


class SacSettings(QuantileSettings):
    critic: Literal["dqn", "iqn"] = AUTO
    ensemble: Ensemble = 2
    policy: Literal["gaussian", "deterministic"] = "gaussian"
    update_ratio: PositiveFloat = AUTO
    burst: PositiveInt = 1
    actor_interval: PositiveInt = 2
    target_interval: PositiveInt = 1
    polyak: Rate = AUTO
    n_step: Annotated[int, Field(ge=1, le=100)] = AUTO
    actor_learning_rate: PositiveFloat = AUTO
    critic_learning_rate: PositiveFloat = AUTO
    decay_share: Share = 0.5
    temperature: PositiveFloat = AUTO
    learn_temperature: bool = AUTO
    temperature_learning_rate: PositiveFloat = 1e-3
    target_entropy: float = AUTO
    huber: PositiveFloat = 1.0
    measure: Literal[MeasureName, "adaptive"] = "neutral"
    tail: Literal["upper", "lower"] = "lower"


class AwrSettings(NetworkSettings):
    round_steps: PositiveInt = 2048
    kept_steps: PositiveInt = 50_000
    trace_decay: Share = 0.95
    beta: PositiveFloat = 1.0
    max_weight: PositiveFloat = 20.0
    value_optimizer: Literal["adam", "sgd"] = "adam"
    value_learning_rate: PositiveFloat = 1e-3
    value_updates: PositiveInt = 200
    actor_optimizer: Literal["adam", "sgd"] = "adam"
    actor_learning_rate: PositiveFloat = 1e-3
    actor_updates: PositiveInt = 200
    noisy_layers: bool = False


class IqlSettings(NetworkSettings):
    updates: NonNegativeInt = AUTO
    use_replay: bool = True
    files: Path = NO_FILE
    discount: Annotated[float, Field(ge=0, lt=1)] = 0.99
    expectile: OpenShare = 0.7
    beta: PositiveFloat = 3.0
    max_weight: PositiveFloat = 100.0
    reward_scale: PositiveFloat = AUTO
    learning_rate: PositiveFloat = 1e-3
    polyak: Rate = 0.02


class EvaluateSettings(Section):
    episodes: NonNegativeInt = AUTO
    reference_episodes: NonNegativeInt = AUTO
    checkpoint: Annotated[str, Field(pattern=r"^(latest|best|snapshot_[1-9]\d*)$")] = "latest"
    observation_noise: NonNegativeFloat = 0.0
    action_noise: NonNegativeFloat = 0.0
    info_keys: list[str] = []
    video_episodes: Annotated[int, Field(ge=0, le=20)] = 1
    report_episodes: NonNegativeInt = AUTO


class RuntimeSettings(Section):
    workers: Annotated[int, Field(ge=0, le=256)] = AUTO
    checkpoint_seconds: PositiveFloat = 60.0
    tracking: bool = True


class Params(Section):
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    device: Literal["auto", "cpu", "cuda"] = "auto"
    bfloat16: Literal["auto", "always", "never"] = "auto"
    method: Annotated[str, _one_of(tuple(METHODS))] = "dea_rrl"
    env: EnvSettings = EnvSettings()
    sample: SampleSettings = SampleSettings()
    critic: CriticSettings = CriticSettings()
    recovery: RecoverySettings = RecoverySettings()
    pretrain: PretrainSettings = PretrainSettings()
    shield: ShieldSettings = ShieldSettings()
    penalty: PenaltySettings = PenaltySettings()
    online: OnlineSettings = OnlineSettings()
    sac: SacSettings = SacSettings()
    awr: AwrSettings = AwrSettings()
    iql: IqlSettings = IqlSettings()
    evaluate: EvaluateSettings = EvaluateSettings()
    runtime: RuntimeSettings = RuntimeSettings()

    @property
    def needs_critic(self) -> bool:
        learns_from_risk = self.penalty.type not in ("none", "reward")
        return self.shield.type != "none" or learns_from_risk or self.sac.measure == "adaptive"

    @property
    def needs_recovery(self) -> bool:
        backs_up_through_it = self.needs_critic and self.critic.backup in ("recovery", "shielded")
        return self.shield.type == "recovery" or backs_up_through_it

    def flat(self) -> dict[str, Any]:
        """Every value under its dotted key."""
        values: dict[str, Any] = {}
        for name, value in vars(self).items():
            if isinstance(value, Section):
                values |= {f"{name}.{key}": item for key, item in vars(value).items()}
            else:
                values[name] = value
        return values
