"""What other schedulers offer and we do not. Binding a pod that needs one of these would break it."""

from collections.abc import Iterable

from stowage.formats.objects import wire

# Devices whose plugins wait for HAMi's or Koordinator's scheduler to say which one to use.
_RESOURCES = (
    "birentech.com/",
    "cambricon.com/mlu.smlu",
    "enflame.com/drs-gcu",
    "huawei.com/Ascend",
    "huawei.com/npu-",
    "iluvatar.ai/",
    "koordinator.sh/",
    "kunlunxin.com/vxpu",
    "metax-tech.com/sgpu",
    "mthreads.com/vgpu",
    "vastaitech.com/",
)


def unsupported_resource(resources: Iterable[str]) -> str:
    """Of those that no vendor's module reads."""
    name = next((name for name in resources if name.startswith(_RESOURCES)), "")
    return f"it asks for {name}, which is a device that Stowage does not support" if name else ""


def unsupported_feature(pod: wire.Pod) -> str:
    if pod.spec.resource_claims:
        return "its resource claims are not allocated yet, and Stowage does not allocate DRA devices"
    return ""
