"""Put a capacity report together: the engine counts, and the source caps."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple, Self

from msgspec.structs import replace

from stowage.engine import fit
from stowage.engine.cluster import Cluster
from stowage.engine.diagnosis import diagnose
from stowage.engine.dra import DeviceStock
from stowage.engine.rules.resources import quantity
from stowage.formats import dra
from stowage.formats.config import Config
from stowage.formats.dra.inventory import read_inventory
from stowage.formats.fits import Fit, from_manifest
from stowage.formats.objects.wire import timestamp
from stowage.formats.pool_names import pool_of
from stowage.formats.probes import Template, TemplateReader
from stowage.formats.shelf import Shelf, Stocktaking
from stowage.model.errors import InputError
from stowage.model.node import CPU, Node
from stowage.model.probe import Variants
from stowage.model.snapshot import Snapshot
from stowage.planning.capacity.counting import count_by_part, set_aside
from stowage.planning.capacity.growth import Growth
from stowage.planning.capacity.pools import NodePool, PoolSummary, pools_of, summarise
from stowage.planning.pipeline import buys_nothing
from stowage.queues.source import Admission, Probe
from stowage.report.capacity import devices, document
from stowage.report.capacity.asking import Asked
from stowage.report.capacity.document import Capacity, FitCount, Limit, SourceStatus
from stowage.report.documents import API_VERSION

# Quotas of more pods than this are as good as none, and would not fit in the integers of every reader.
_MOST_PODS = (1 << 31) - 1


class Standing(NamedTuple):
    """The cluster once room has been set aside for the work that queues have admitted."""

    asked: Asked
    stock: DeviceStock
    # The work that found none, and how many pods of it did.
    homeless: list[tuple[Variants, int, int]]


class Stocktaker:
    """Any number of reports on one moment. The cluster must be its own, and is left without namespace quotas."""

    def __init__(self, snapshot: Stocktaking, cluster: Cluster, pool_label: str = "") -> None:
        self.snapshot, self.cluster = snapshot, cluster
        if cluster.surroundings.quotas:  # They cap what is admissible, not what is placeable.
            cluster.set_surroundings(replace(cluster.surroundings, quotas={}))
        fit.expect(cluster)
        inventory = read_inventory(snapshot.shelf, snapshot.nodes, snapshot.fleet.groups)
        self.stock = DeviceStock(inventory)
        self.reader = TemplateReader(snapshot.config, snapshot.shelf, inventory)
        models = {device.node: device.model for device in inventory.devices if device.gpu}
        naming = partial(pool_of, label=snapshot.config.capacity.pool_label or pool_label, models=models)
        self.pools = pools_of(cluster, snapshot.fleet.groups, naming)
        self.typical = {pool.name: devices.typical_nodes(cluster, pool, self.stock) for pool in self.pools}
        self._members = {pool.name: self._nodes_of(pool) for pool in self.pools}

    @classmethod
    def of(cls, snapshot: Snapshot, pool_label: str = "") -> Self:
        """`pool_label` is for a configuration that has none."""
        whole = snapshot if isinstance(snapshot, Stocktaking) else Stocktaking.of(snapshot, Config(), Shelf())
        return cls(whole, Cluster.of(snapshot), pool_label)

    def report(self, fits: Sequence[Fit], source: str, queue: str) -> Capacity:
        """Raises InputError."""
        templates = [self.reader.read(each, namespace_of(queue)) for each in fits]
        with self.standing(source, queue) as standing:
            summaries = summarise(self.cluster, self.pools, standing.stock)
            rows = [pool.rows for pool in self.pools]
            today = [count_by_part(self.cluster, standing.stock, each.variants, rows) for each in templates]
            why_not = ["" if total else self._why_none(each) for each, (total, _) in zip(templates, today, strict=True)]
            growth = self.growth(standing) if fits and self.snapshot.fleet.groups else None
            later = [
                growth.counts(each.variants, now) if growth and not buys_nothing(each.pod) else [None] * (len(rows) + 1)
                for each, now in zip(templates, today, strict=True)
            ]
        asked = standing.asked
        # Every question is put first, since a failure in any of them makes all the answers unknown.
        admitted = [self._admissions(asked, *each) for each in zip(fits, templates, strict=True)]
        counts = [
            self._counts(*each, known=not asked.problem)
            for each in zip(fits, templates, today, later, admitted, why_not, strict=True)
        ]
        return Capacity(
            API_VERSION,
            observed_at=timestamp(self.snapshot.now),
            source=SourceStatus(source, queue, "Unavailable" if asked.problem else "Ok", asked.problem),
            fits=[each[0] for each in counts],
            pools=[self._pool(each, [own[index] for own in counts]) for index, each in enumerate(summaries, start=1)],
            warnings=sorted(
                {*self.snapshot.warnings, *self._gaps(), *(note for each in templates for note in each.notes)}
            ),
        )

    @contextmanager
    def standing(self, source: str, queue: str) -> Iterator[Standing]:
        standing = Standing(Asked(self.snapshot, source, queue), self.stock.fork(), [])
        with self.cluster.trial():
            for manifest, pods in standing.asked.promised():
                # Work whose pods could not be made or bound takes no node.
                with suppress(InputError):
                    variants = self.reader.read(from_manifest(manifest), "default").variants
                    if (held := set_aside(self.cluster, standing.stock, variants, pods)) < pods:
                        standing.homeless.append((variants, pods - held, held))
            yield standing

    def growth(self, standing: Standing) -> Growth:
        """From here to the end of the standing, the cluster has nodes that it does not have today."""
        growth = Growth(self.cluster, standing.stock, self.snapshot.fleet, self.pools)
        for work in standing.homeless:
            growth.make_room(*work)
        return growth

    def probe(self, fit_: Fit, template: Template, pool: NodePool | None) -> Probe:
        pools = [pool] if pool else self.pools
        sizes = {card.memory_mib for each in pools for node in self.typical[each.name] for card in node.devices}
        return Probe(
            namespace=template.pod.namespace,
            template=fit_.template,
            kind=fit_.kind,
            labels=fit_.owner_labels,
            requests=template.requests,
            devices=template.devices,
            together=fit_.together,
            pod=template.pod,
            device_amounts=template.device_amounts,
            nodes=[node.labels for node in self._members[pool.name]] if pool else None,
            card_sizes_mib=sorted(sizes - {0}),
        )

    def _nodes_of(self, pool: NodePool) -> list[Node]:
        templates = [group.template for group in pool.groups if group.template]
        return [self.cluster.ledger[row] for row in pool.rows.tolist()] + templates

    def _admissions(self, asked: Asked, fit_: Fit, template: Template) -> list[Admission]:
        return [asked.admit(self.probe(fit_, template, pool)) for pool in (None, *self.pools)]

    def _counts(
        self,
        fit_: Fit,
        template: Template,
        today: tuple[int, list[int]],
        later: list[int | None],
        admitted: list[Admission],
        why_not: str,
        *,
        known: bool,
    ) -> list[FitCount]:
        """For the cluster, and then for each pool."""
        doubts = self.stock.inventory.doubts if any(each.claims for each in template.variants) else ()
        scopes = zip((today[0], *today[1]), later, admitted, strict=True)
        whole, *parts = (_count(fit_.name, *scope, known=known, certain=not doubts) for scope in scopes)
        # What a share costs depends on the card, so the best pool may be allowed more than the smallest card suggests.
        for part in (each for each in parts if each.placeable or each.after_scale_up):
            if part.admissible is not None and whole.admissible is not None and part.admissible > whole.admissible:
                raised = Admission(part.admissible, admitted[0].why)
                whole = _count(fit_.name, today[0], later[0], raised, known=known, certain=not doubts)
        notes = [whole.message, why_not, *doubts, *template.notes]
        if whole.available and (within := sum(each.available or 0 for each in parts)) < min(
            whole.available, sum(today[1])
        ):
            notes.append(f"The quota is for other nodes than those with room: at most {within} could start now.")
        return [replace(whole, message=" ".join(filter(None, notes))), *parts]

    def _why_none(self, template: Template) -> str:
        if template.devices and fit.choose(self.cluster, template.pod):
            return f"No node with room has enough free devices of class {', '.join(template.devices)}."
        return diagnose(self.cluster, template.pod).message

    def _gaps(self) -> Iterator[str]:
        yield from self.stock.inventory.doubts
        for kind, gap in self.snapshot.shelf.gaps.items():
            if not gap.absent and kind not in (dra.SLICES, dra.CLAIMS):
                yield gap.why

    def _pool(self, summary: PoolSummary, fits: list[FitCount]) -> document.PoolCapacity:
        cards = summary.cards
        memory = document.GpuMemory(cards.memory, cards.free, cards.largest_free, cards.stranded)
        return document.PoolCapacity(
            summary.name,
            document.NodeCounts(summary.ready, summary.empty, summary.most),
            document.Gpus(summary.model, cards.total, cards.idle, memory),
            devices.describe(self.typical[summary.name], self.stock, self.reader.claims),
            {
                name: document.ResourceUse(
                    *(_exactly(name, part) for part in (each.total, each.used, each.promised, each.free))
                )
                for name, each in summary.resources.items()
            },
            fits,
        )


def namespace_of(queue: str) -> str:
    """Where a pod is taken to be if its manifest does not say."""
    return queue.rpartition("/")[0] or "default"


def _count(shape: str, now: int, later: int | None, admitted: Admission, *, known: bool, certain: bool) -> FitCount:
    if not known:
        return FitCount(shape, now, later, None, None, None, "Unknown", "")
    quota = None if admitted.pods is None else min(admitted.pods, _MOST_PODS)

    def capped(pods: int) -> int:
        return pods if quota is None else min(pods, quota)

    limit: Limit = "Quota" if quota is not None and quota <= now else "Nodes" if certain else "Unknown"
    binds = quota is not None and quota <= (later or now)
    return FitCount(shape, now, later, quota, capped(now), later and capped(later), limit, admitted.why * binds)


def _exactly(resource: str, amount: int) -> str:
    """The short form of a size rounds down to MiB."""
    is_rounded = amount > 1 << 20 and amount % (1 << 20) and amount % 10**6 and resource != CPU
    return str(amount) if is_rounded else quantity(resource, amount)
