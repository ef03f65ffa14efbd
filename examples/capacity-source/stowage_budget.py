"""A capacity source for teams whose GPU budgets are kept in ConfigMaps. The queue is the ConfigMap's name."""

from stowage import Admission, CapacitySource, Probe, QueueView, StowageError


class Budget(CapacitySource):
    reads = ("ConfigMap",)

    def __init__(self, view: QueueView) -> None:
        namespace = view.settings(dict).get("namespace", "budgets")
        own = [each for each in view.objects("ConfigMap") if each["metadata"].get("namespace") == namespace]
        budgets = {each["metadata"]["name"]: each.get("data", {}) for each in own}
        if view.queue not in budgets:
            raise StowageError(f"there is no budget {view.queue!r} in the namespace {namespace}.")
        self.team, self.left = view.queue, int(budgets[view.queue]["gpus"]) - int(budgets[view.queue]["spent"])

    def admit(self, probe: Probe) -> Admission:
        if not (gpus := probe.requests.get("nvidia.com/gpu")):
            return Admission(None)
        return Admission(self.left // gpus, f"Team {self.team} has {self.left} GPUs left in its budget.")
