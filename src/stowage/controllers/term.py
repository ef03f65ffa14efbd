"""One term of office under one configuration: warm up in standby, take the lease, then act.

All state is rebuilt from the cluster and the cloud, so a new configuration or a lost lease simply starts
another term, exactly as a restart would.
"""

import asyncio
from contextlib import AsyncExitStack

import structlog

from stowage import clouds
from stowage.clouds.cloud import Cloud
from stowage.controllers import metrics
from stowage.controllers.announcer import Announcer
from stowage.controllers.autoscaler import Autoscaler
from stowage.controllers.binder import Binder
from stowage.controllers.config_file import ConfigFile
from stowage.controllers.locks import fence
from stowage.controllers.memory import Memory
from stowage.controllers.mirror import Mirror, warn_once
from stowage.controllers.options import AUTOSCALER, SCHEDULER, RunOptions
from stowage.controllers.scheduler import Scheduler
from stowage.controllers.takeover import Rival
from stowage.formats import hami
from stowage.formats.objects.pods import PodRecord
from stowage.kube.api import Api, ApiError
from stowage.kube.lease import Lease
from stowage.model.errors import ClusterError

log = structlog.get_logger()

# Enough to keep an API server busy, and few enough that it does not start to throttle us.
_CONCURRENT_WRITES = 32


class Term:
    def __init__(self, api: Api, lease: Lease | None, file: ConfigFile, options: RunOptions, identity: str) -> None:
        self._lease, self._options, self._identity = lease, options, identity
        self._config, self._config_text = file.config, file.text
        self._components = options.components(self._config)
        self._api = api.guarded(self._may_write)
        self._mirror = Mirror(self._api, self._config)
        self._memory = Memory(self._api, options.namespace)
        self._rival_changed = asyncio.Event()
        takes_over = SCHEDULER in self._components and hami.SCHEDULER_NAME in self._config.scheduler.names
        self._rival = Rival(self._api, self._rival_changed.set) if takes_over else None
        self._inherited = False

    async def run(self, ready: asyncio.Event) -> None:
        async with AsyncExitStack() as stack:
            cloud = clouds.connect(self._config.cloud, self._api) if AUTOSCALER in self._components else None
            if cloud:
                stack.push_async_callback(cloud.close)
            tasks = await stack.enter_async_context(asyncio.TaskGroup())
            tasks.create_task(self._mirror.run())
            if self._rival:
                tasks.create_task(self._rival.run())
            await self._mirror.synced()
            ready.set()
            if self._lease:
                log.info("waiting for the lease", identity=self._identity)
                await self._lease.acquire()
                tasks.create_task(self._lease.hold())
                await self._mirror.catch_up()
            metrics.LEADER.set(1)
            await self._lead(tasks, cloud)

    async def _lead(self, tasks: asyncio.TaskGroup, cloud: Cloud | None) -> None:
        api, mirror, dry_run = self._api, self._mirror, self._options.dry_run
        await self._remember(needed=cloud is not None)
        requests = asyncio.Semaphore(_CONCURRENT_WRITES)
        announcer = Announcer(api, mirror, requests, self._identity, dry_run=dry_run)
        tasks.create_task(announcer.run())
        if cloud:
            autoscaler = Autoscaler(
                api, cloud, mirror, self._memory, announcer, self._options.namespace, self._may_write, dry_run=dry_run
            )
            tasks.create_task(autoscaler.run())
            if self._memory.promises:
                await autoscaler.acquainted()
        if SCHEDULER in self._components:
            await self._void_late_bindings(hamis=False)
            binder = None if dry_run else Binder(api, mirror, announcer, requests, self._is_ours)
            scheduler = Scheduler(api, mirror, self._memory, announcer, binder, self._is_ours)
            tasks.create_task(scheduler.run())
            if binder:
                tasks.create_task(binder.run())
            if self._rival:
                tasks.create_task(self._follow_rival(self._rival, scheduler))
        log.info("running", components=",".join(self._components), nodes=len(mirror.nodes), pods=len(mirror.pods))

    def _may_write(self) -> bool:
        return not self._options.dry_run and (self._lease is None or self._lease.valid)

    def _is_ours(self, record: PodRecord) -> bool:
        if record.pod.scheduler == hami.SCHEDULER_NAME and self._rival:
            return self._inherited and not self._rival.active
        return record.pod.scheduler in self._config.scheduler.names

    async def _remember(self, *, needed: bool) -> None:
        """The scheduler alone only publishes its configuration there, and can do without."""
        while True:
            try:
                await self._memory.load(self._config_text)
                if not self._options.dry_run and (self._config_text or self._memory.state.groups):
                    await self._memory.save()
                return None
            except ApiError as error:
                if not needed:
                    return warn_once(error.problem)
                if error.status in (403, 404):
                    raise
                await asyncio.sleep(1)

    async def _follow_rival(self, rival: Rival, scheduler: Scheduler) -> None:
        self._rival_changed.set()
        while await self._rival_changed.wait():
            self._rival_changed.clear()
            self._inherited = False
            if rival.active:
                log.info("standing by while HAMi's scheduler runs")
                continue
            await self._mirror.catch_up()
            await self._void_late_bindings(hamis=True)
            log.info("HAMi's scheduler has stopped, so its pods are ours")
            self._inherited = True
            scheduler.reconsider_all()

    async def _void_late_bindings(self, *, hamis: bool) -> None:
        """Whoever was binding before us may have a Binding on its way, for cards that we are about to give out."""
        marked = [
            each.pod
            for each in self._mirror.pending.values()
            if (each.marked_for or each.assigned)
            and (each.pod.scheduler == hami.SCHEDULER_NAME if hamis else self._is_ours(each))
        ]
        if not marked or self._options.dry_run:
            return
        while marked:
            batch = marked[-_CONCURRENT_WRITES:]
            try:
                await asyncio.gather(*(fence(self._api, pod.key, pod.uid) for pod in batch))
                del marked[-len(batch) :]
            except ClusterError as error:
                warn_once(error.problem)
                await asyncio.sleep(1)
        await self._mirror.catch_up()
