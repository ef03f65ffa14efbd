"""What other schedulers offer and we do not. Binding a pod that needs one of these would break it."""

from stowage.formats.objects import wire

# Devices whose plugins wait for HAMi's or Koordinator's scheduler to say which one to use.
_RESOURCES = (
    "amd.com/gpumem",
    "amd.com/gpucores",
    "birentech.com/",
    "cambricon.com/vmlu",
    "cambricon.com/mlu.smlu",
    "enflame.com/drs-gcu",
    "huawei.com/Ascend",
    "hygon.com/dcunum",
    "iluvatar.ai/",
    "koordinator.sh/",
    "kunlunxin.com/vxpu",
    "metax-tech.com/sgpu",
    "mthreads.com/vgpu",
    "vastaitech.com/",
)
_GANG_KEYS = (
    "scheduling.x-k8s.io/pod-group",
    "pod-group.scheduling.sigs.k8s.io",
    "gang.scheduling.koordinator.sh/name",
)


def unsupported_resource(resources: tuple[tuple[str, int], ...]) -> str:
    name = next((name for name, _ in resources if name.startswith(_RESOURCES)), "")
    return f"it asks for {name}, and only NVIDIA cards are supported" if name else ""


def unsupported_feature(pod: wire.Pod) -> str:
    if pod.spec.resource_claims:
        return "its resource claims are not allocated yet, and Stowage does not allocate DRA devices"
    if any(key in pod.metadata.labels or key in pod.metadata.annotations for key in _GANG_KEYS):
        return "it is a member of a gang, and gang scheduling is not supported"
    return ""
