"""The configuration file, checked and with every default filled in."""

from stowage.formats.config.hami import parse_device_config
from stowage.formats.config.reader import parse_config, read_config
from stowage.formats.config.schema import (
    AutoscalerConfig,
    CapacityConfig,
    CloudConfig,
    Config,
    GpusConfig,
    GroupConfig,
    HamiConfig,
    PolicyName,
    ScaleDownConfig,
    SchedulerConfig,
    TemplateConfig,
)

__all__ = [
    "AutoscalerConfig",
    "CapacityConfig",
    "CloudConfig",
    "Config",
    "GpusConfig",
    "GroupConfig",
    "HamiConfig",
    "PolicyName",
    "ScaleDownConfig",
    "SchedulerConfig",
    "TemplateConfig",
    "parse_config",
    "parse_device_config",
    "read_config",
]
