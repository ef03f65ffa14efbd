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
from stowage.controllers.binder import Binder
from stowage.controllers.colocation.overcommit import Overcommit
from stowage.controllers.colocation.profiles import ProfileController
from stowage.controllers.config_file import ConfigFile
from stowage.controllers.mandate import Mandate
from stowage.controllers.memory import Memory
from stowage.controllers.mirror import Mirror, warn_once
from stowage.controllers.options import AUTOSCALER, COLOCATION, SCHEDULER, RunOptions
from stowage.controllers.scaling.autoscaler import Autoscaler
from stowage.controllers.scheduler import Scheduler
from stowage.controllers.usage import UsageFeed
from stowage.kube.api import Api, ApiError
from stowage.kube.lease import Lease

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
        self._mandate = Mandate(self._api, self._mirror, dry_run=options.dry_run)

    async def run(self, ready: asyncio.Event) -> None:
        async with AsyncExitStack() as stack:
            cloud = clouds.connect(self._config.cloud, self._api) if AUTOSCALER in self._components else None
            if cloud:
                stack.push_async_callback(cloud.close)
            tasks = await stack.enter_async_context(asyncio.TaskGroup())
            tasks.create_task(self._mirror.run())
            if SCHEDULER in self._components:
                tasks.create_task(self._mandate.watch_rival())
            await self._mirror.synced()
            if self._config.reads_usage:
                await UsageFeed(self._api, self._mirror).start(tasks)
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
            await autoscaler.restored()
        if SCHEDULER in self._components:
            self._start_scheduling(tasks, announcer, requests)
        if COLOCATION in self._components:
            tasks.create_task(Overcommit(api, mirror, self._options.namespace, dry_run=dry_run).run())
            tasks.create_task(ProfileController(api, mirror, dry_run=dry_run).run())
        log.info("running", components=",".join(self._components), nodes=len(mirror.nodes), pods=len(mirror.pods))

    def _start_scheduling(self, tasks: asyncio.TaskGroup, announcer: Announcer, requests: asyncio.Semaphore) -> None:
        api, mirror, mandate = self._api, self._mirror, self._mandate
        binder = None if self._options.dry_run else Binder(api, mirror, announcer, requests, mandate.covers)
        scheduler = Scheduler(api, mirror, self._memory, announcer, binder, mandate.covers)
        tasks.create_task(scheduler.run())
        tasks.create_task(mandate.run(announcer, on_change=scheduler.reconsider_all))
        if binder:
            tasks.create_task(binder.run())

    def _may_write(self) -> bool:
        return not self._options.dry_run and (self._lease is None or self._lease.valid)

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
