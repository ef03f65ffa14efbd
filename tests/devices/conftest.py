import pytest

import stowage
from stowage.formats.config import parse_config
from stowage.formats.vendors.registry import vendors_of
from stowage.planning import pipeline
from tests.rules.conftest import explain, verdict  # noqa: F401


class Story:
    """Pods arrive in turn. Each that is placed is saved as the binder would leave it, and read back for the next."""

    def __init__(self, load, objects, config):
        self._load, self._config = load, config
        self.objects = list(objects)

    def bind(self, pod):
        """What is written for the pod, or the reasons and words with which it is refused."""
        snapshot = self._load(*self.objects, pod, config=self._config)
        assert not snapshot.warnings
        if not (placements := pipeline.plan(snapshot).placements):
            (refused,) = stowage.explain(snapshot).pods
            return f"{' '.join(refused.reasons)}: {refused.message}"
        (placement,), spec = placements, pod["spec"]
        (node,) = (node for node in snapshot.nodes if node.name == placement.node)
        containers = [each["name"] for each in (*spec.get("initContainers", ()), *spec["containers"])]
        vendors = vendors_of(parse_config(self._config or "kind: Config", "the test").hami)
        self.steps = vendors.handover(placement, node, containers, now=60)
        written = dict(self.steps.annotations) if self.steps else {}
        metadata = pod["metadata"] | {"annotations": pod["metadata"]["annotations"] | written}
        self.objects.append(pod | {"metadata": metadata, "spec": spec | {"nodeName": node.name}})
        return written

    def delete(self, *names):
        self.objects = [it for it in self.objects if it["kind"] != "Pod" or it["metadata"]["name"] not in names]


@pytest.fixture
def story(load):
    return lambda *objects, config=None: Story(load, objects, config)
