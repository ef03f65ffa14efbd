"""The Cluster API provider, on a real API server."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import pytest_asyncio

from stowage.kube.api import MERGE_PATCH, Api, ApiError
from stowage.model.errors import CloudBusyError, CloudError
from stowage.sandbox.binaries import Unavailable, find_binaries
from stowage.sandbox.control_plane import ControlPlane
from tests.clouds.contract import Contract, World, exactly, members
from tests.clouds.fake_clusterapi import DELETE_MACHINE, NO_CAPACITY, FakeClusterApi, definition
from tests.clouds.loopback import confined_to_loopback
from tests.integration.harness import eventually

pytestmark = pytest.mark.asyncio(loop_scope="module")

DEPLOYMENT = "machinedeployments/gpu"
LIMITS = [f"cluster.x-k8s.io/cluster-api-autoscaler-node-group-{end}-size" for end in ("min", "max")]
CAPACITY = {
    "capacity.cluster-autoscaler.kubernetes.io/labels": "gpu=on,node.kubernetes.io/instance-type=g5.xlarge",
    "capacity.cluster-autoscaler.kubernetes.io/taints": "sku=gpu:NoSchedule",
    "capacity.cluster-autoscaler.kubernetes.io/cpu": "3500m",
    "capacity.cluster-autoscaler.kubernetes.io/memory": "15Gi",
    "capacity.cluster-autoscaler.kubernetes.io/maxPods": "many",
    "capacity.cluster-autoscaler.kubernetes.io/gpu-type": "nvidia.com/gpu",
    "capacity.cluster-autoscaler.kubernetes.io/gpu-count": "1",
}

_serials = count()


class MeddledApi(Api):
    """Records writes, and lets a test step in just before each change of the replicas."""

    def __init__(self, kubeconfig: Path) -> None:
        super().__init__(kubeconfig)
        self.writes: list[str] = []
        self.before_scaling: list[Callable[[], Awaitable[None]]] = []

    async def patch(self, path: str, body: object, content_type: str = MERGE_PATCH) -> bytes:
        self.writes.append(path)
        if path.endswith("/scale") and self.before_scaling:
            await self.before_scaling.pop(0)()
        return await super().patch(path, body, content_type)


class ClusterApiWorld(World):
    instance_type, no_capacity = "g5.xlarge", NO_CAPACITY

    def __init__(self, fake: FakeClusterApi, api: MeddledApi, namespace: str) -> None:
        super().__init__("clusterapi", {}, api)
        self.fake, self.api, self.writes = fake, api, api.writes
        self.group, self.missing_group = f"{namespace}/gpu", f"{namespace}/absent"
        self.off_switch = f"kubectl annotate machinedeployment gpu -n {namespace} {LIMITS[0]}- {LIMITS[1]}-"

    async def settle(self) -> None:
        await self.fake.reconcile()

    async def provider_ids(self) -> list[str]:
        return [machine["spec"]["providerID"] for machine in await self.fake.machines() if "spec" in machine]

    def limit_capacity(self, room: int | None) -> None:
        self.fake.room = room

    def fail_next_write(self, status: int) -> None:
        async def fail() -> None:
            raise ApiError(status, f"PATCH failed with {status}")

        self.api.before_scaling.append(fail)

    def throttle_next_write(self) -> float:
        self.fail_next_write(429)
        return 10

    def forbid_next_write(self) -> None:
        self.fail_next_write(403)

    def conflict_with_next_write(self) -> None:
        self.api.before_scaling += [self.edit_deployment] * 2

    async def edit_deployment(self) -> None:
        await self.fake.annotate(DEPLOYMENT, {"edit": str(next(_serials))})

    async def start_upgrade(self) -> None:
        await self.fake.add_machine(machine_set="gpu-b")

    async def enable_autoscaler(self) -> None:
        await self.fake.annotate(DEPLOYMENT, dict.fromkeys(LIMITS, "1"))


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def kubeconfig() -> AsyncIterator[Path]:
    """One API server serves every test. It runs no controllers, so a namespace each keeps them apart."""
    try:
        await find_binaries()
    except Unavailable as error:
        pytest.skip(error.problem)
    with TemporaryDirectory(prefix="stowage-test-") as folder:
        async with ControlPlane(Path(folder), controllers=False) as plane, Api(plane.kubeconfig) as api:
            for kind in ("Cluster", "MachineDeployment", "Machine"):
                await api.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition(kind))

            async def all_are_served() -> bool:
                with suppress(ApiError):
                    return (await api.get("/apis/cluster.x-k8s.io/v1beta2")).count(b"singularName") == 4
                return False

            await eventually(all_are_served)
            yield plane.kubeconfig


@pytest_asyncio.fixture(loop_scope="module")
async def world(kubeconfig: Path) -> AsyncIterator[ClusterApiWorld]:
    with confined_to_loopback():
        async with Api(kubeconfig) as admin, MeddledApi(kubeconfig) as api:
            namespace = f"test-{next(_serials)}"
            fake = FakeClusterApi(admin, namespace)
            await fake.start(CAPACITY)
            world = ClusterApiWorld(fake, api, namespace)
            yield world
            await world.cloud.close()


class TestMachineDeployment(Contract):
    pass


async def test_the_capacity_annotations_that_can_be_read_describe_its_nodes(world: ClusterApiWorld) -> None:
    assert (await world.describe()).allocatable == {"cpu": 3500, "memory": 15 << 30, "nvidia.com/gpu": 1}


async def test_one_conflict_is_overcome_by_reading_again(world: ClusterApiWorld) -> None:
    world.api.before_scaling.append(world.edit_deployment)

    await world.resize(2)

    assert (await world.describe()).target == 2


async def test_a_refused_removal_leaves_no_mark(world: ClusterApiWorld) -> None:
    machines = await world.grow(2)
    world.forbid_next_write()

    with pytest.raises(CloudError):
        await world.remove(*machines)

    assert await world.fake.marked() == []


async def test_a_removal_with_no_answer_keeps_its_mark_until_the_next(world: ClusterApiWorld) -> None:
    first, second, third = await world.grow(3)
    world.fail_next_write(0)
    with pytest.raises(CloudError):
        await world.remove(third)
    assert await world.fake.marked() == ["gpu-2"]
    assert members(await world.describe()) == exactly(first, second, third)

    await world.remove(first)
    await world.settle()

    assert await world.provider_ids() == [second, third]


async def test_someone_elses_mark_stops_a_removal_that_it_could_misdirect(world: ClusterApiWorld) -> None:
    first, second = await world.grow(2)
    await world.fake.annotate("machines/gpu-1", {DELETE_MACHINE: ""})

    with pytest.raises(CloudError, match="kubectl annotate machine gpu-1"):
        await world.remove(first)
    assert members(await world.describe()) == exactly(first, second)


async def test_growing_does_not_reprieve_a_removed_machine(world: ClusterApiWorld) -> None:
    await world.remove(*await world.grow(1))

    with pytest.raises(CloudBusyError, match="yet to start deleting"):
        await world.resize(1)


async def test_machines_being_deleted_and_those_of_others_are_left_out(world: ClusterApiWorld) -> None:
    _, second = await world.grow(2)
    await world.fake.add_machine(deployment="cpu")
    await world.fake.patch("machines/gpu-0", metadata={"finalizers": ["example.com/slow"]})
    await world.fake.delete_machine("gpu-0")

    assert members(await world.describe()) == (2, [second])


async def test_a_machine_named_before_it_had_a_provider_id_is_still_removed(world: ClusterApiWorld) -> None:
    await world.resize(1)
    name = await world.fake.add_machine(status={"phase": "Provisioning"})
    (pending,) = (await world.describe()).instances
    await world.fake.patch(f"machines/{name}", spec={"providerID": "example:///late"})

    await world.remove(pending.provider_id)

    assert await world.fake.marked() == [name]


NOT_READY = {"type": "InfrastructureReady", "status": "False", "message": "no room"}
FAILURES = {
    "v1beta1": ({"failureMessage": "no room"}, "no room"),
    "a condition": ({"conditions": [{**NOT_READY, "reason": "ProvisionFailed"}]}, "ProvisionFailed: no room"),
    "still starting": ({"conditions": [{**NOT_READY, "reason": "WaitingForBootstrapData"}]}, ""),
    "after it became a node": ({"failureMessage": "no room", "nodeRef": {"name": "a"}}, ""),
}


@pytest.mark.parametrize(("status", "failure"), FAILURES.values(), ids=FAILURES)
async def test_only_a_failure_to_create_is_reported(world: ClusterApiWorld, status: dict, failure: str) -> None:
    await world.resize(1)
    await world.fake.add_machine(status=status)

    assert (await world.describe()).failure == failure


FROZEN = {
    "by annotation": (DEPLOYMENT, {"metadata": {"annotations": {"cluster.x-k8s.io/paused": ""}}}, "it is paused"),
    "by its Cluster": ("clusters/prod", {"spec": {"paused": True}}, "its Cluster is paused"),
    "by a rollout": (DEPLOYMENT, {"status": {"conditions": [{"type": "RollingOut", "status": "True"}]}}, "rolling"),
}


@pytest.mark.parametrize(("resource", "patch", "reason"), FROZEN.values(), ids=FROZEN)
async def test_a_deployment_is_frozen(world: ClusterApiWorld, resource: str, patch: dict, reason: str) -> None:
    await world.fake.patch(resource, **patch)

    assert reason in (await world.describe()).frozen_because


async def test_a_management_cluster_has_its_own_connection(world: ClusterApiWorld, kubeconfig: Path) -> None:
    await world.restart(kubeconfig=str(kubeconfig))

    assert len(await world.grow(2)) == 2
    assert world.writes == []


async def test_a_group_without_a_namespace_says_how_to_write_it(world: ClusterApiWorld) -> None:
    with pytest.raises(CloudError, match="namespace/name"):
        await world.cloud.describe("gpu")
