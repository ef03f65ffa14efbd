"""The configuration's sections and their defaults."""

from typing import Any, Literal

from msgspec import field

from stowage.formats.config.devices import DevicesConfig
from stowage.model.group import MIN_SAVING, STARTUP_SECONDS, DrainBudget, Limits
from stowage.model.node import Cut
from stowage.model.rebalancing import Rebalancing
from stowage.model.selectors import Taint
from stowage.model.settings import Settings, Weights
from stowage.model.topology import Topology
from stowage.model.usage import Estimation, Leaning, LoadPolicy
from stowage.model.value import Value

PolicyName = Literal["compact", "binpack", "spread", "hami"]


class GangsConfig(Value, frozen=True):
    # In seconds.
    starved_after: float = Settings().starved_after
    hold_for: float = Settings().hold_for


class SchedulerConfig(Value, frozen=True):
    names: tuple[str, ...] = ("stowage",)
    policy: PolicyName = "compact"
    weights: Weights = Weights()
    load: LoadPolicy = LoadPolicy()
    resources: tuple[Leaning, ...] = ()
    scarce: tuple[str, ...] = ()
    gangs: GangsConfig = GangsConfig()
    node_selector: dict[str, str] = field(default_factory=dict)


class ScaleDownConfig(Value, frozen=True):
    enabled: bool = True
    # In seconds.
    unneeded_for: float = 600
    min_saving: float = MIN_SAVING


class AutoscalerConfig(Value, frozen=True):
    scheduler_names: tuple[str, ...] = ("stowage",)
    paused: bool = False
    scale_down: ScaleDownConfig = ScaleDownConfig()
    # In seconds.
    startup_deadline: float = STARTUP_SECONDS
    limits: Limits = Limits()
    disruption_budget: DrainBudget = DrainBudget()


class CapacityConfig(Value, frozen=True):
    pool_label: str = ""
    # Each source's own block, which the source checks.
    sources: dict[str, Any] = field(default_factory=dict)


class CloudConfig(Value, frozen=True):
    provider: str = ""
    # The provider's own block, which the provider checks.
    options: dict[str, Any] = field(default_factory=dict)


class HamiConfig(Value, frozen=True):
    """What HAMi's scheduler reads from its device-config.yaml. All but `devices` is the `nvidia` section."""

    resource_count_name: str = "nvidia.com/gpu"
    resource_memory_name: str = "nvidia.com/gpumem"
    resource_memory_percentage_name: str = "nvidia.com/gpumem-percentage"
    resource_core_name: str = "nvidia.com/gpucores"
    resource_priority_name: str = "nvidia.com/priority"
    default_memory: int = 0
    default_cores: int = 0
    default_gpu_num: int = 1
    memory_factor: int = 1
    overwrite_env: bool = False
    gpu_core_policy: str = "default"
    runtime_class_name: str = ""
    devices: DevicesConfig = DevicesConfig()


class GpusConfig(Value, frozen=True):
    count: int | None = None
    model: str | None = None
    memory_mib: int | None = None
    shares: int | None = None
    vendor: str | None = None
    cores: int | None = None
    mode: str | None = None
    cuts: tuple[Cut, ...] | None = None


class TemplateConfig(Value, frozen=True):
    """What a new node will look like. What is left unset is learned from the group's real nodes."""

    allocatable: dict[str, int] = field(default_factory=dict)
    gpus: GpusConfig | None = None
    labels: dict[str, str] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    # Only ever learned.
    topology: Topology | None = None


class GroupConfig(Value, frozen=True):
    name: str
    max: int
    id: str = ""
    min: int = 0
    price_per_hour: float | None = None
    priority: int = 0
    spot: bool = False
    instance_type: str = ""
    node_selector: dict[str, str] = field(default_factory=dict)
    # These two already take the autoscaler's settings into account.
    paused: bool = False
    scale_down: ScaleDownConfig = ScaleDownConfig()
    # What the user wrote, laid over the catalogue.
    template: TemplateConfig = TemplateConfig()
    # Only what the user wrote. A real node outranks the catalogue, but not this.
    explicit: TemplateConfig = TemplateConfig()


class Config(Value, frozen=True):
    scheduler: SchedulerConfig = SchedulerConfig()
    autoscaler: AutoscalerConfig = AutoscalerConfig()
    rebalancer: Rebalancing = Rebalancing()
    capacity: CapacityConfig = CapacityConfig()
    cloud: CloudConfig = CloudConfig()
    hami: HamiConfig = HamiConfig()
    node_groups: tuple[GroupConfig, ...] = ()

    @property
    def estimation(self) -> Estimation | None:
        return self.scheduler.load.estimation if self.reads_usage else None

    @property
    def reads_usage(self) -> bool:
        return self.scheduler.load.enabled or self.rebalancer.cools
