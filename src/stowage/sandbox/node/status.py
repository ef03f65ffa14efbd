"""The pod statuses that a kubelet reports."""

from stowage.sandbox.node.admission import Refusal
from stowage.sandbox.node.client import Json, timestamp
from stowage.sandbox.node.objects import Pod

_CONDITIONS = ("PodScheduled", "PodReadyToStartContainers", "Initialized", "ContainersReady", "Ready")


def running(pod: Pod) -> Json:
    now, still_running = timestamp(), pod.stages()[-1]
    started = {"running": {"startedAt": now}}
    completed = {"terminated": {"exitCode": 0, "reason": "Completed", "startedAt": now, "finishedAt": now}}
    containers = [
        {
            "name": container.name,
            "image": container.image,
            "imageID": "",
            "restartCount": 0,
            "ready": True,
            "started": index in still_running,
            "state": started if index in still_running else completed,
        }
        for index, container in enumerate(pod.all_containers)
    ]
    inits = len(pod.spec.init_containers)
    return {
        "phase": "Running",
        "startTime": now,
        "conditions": [{"type": name, "status": "True", "lastTransitionTime": now} for name in _CONDITIONS],
        "initContainerStatuses": containers[:inits],
        "containerStatuses": containers[inits:],
    }


def failed(refusal: Refusal) -> Json:
    return {"phase": "Failed", "reason": refusal.reason, "message": f"Pod was rejected: {refusal.message}"}
