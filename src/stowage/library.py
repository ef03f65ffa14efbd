"""The public functions. The command line calls these same ones."""

import time
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path

from stowage.formats.config import Config, read_config
from stowage.formats.saved import read_objects
from stowage.formats.snapshot import SnapshotBuilder
from stowage.formats.spelling import nearest
from stowage.model.errors import InputError
from stowage.model.group import Pool
from stowage.model.snapshot import Snapshot
from stowage.planning import pipeline
from stowage.planning.explain import explain_all
from stowage.report.documents import Explanation, Plan
from stowage.report.results import explanation_document, plan_document

AnyPath = str | PathLike[str]


def load(
    *files: AnyPath,
    config: AnyPath | None = None,
    live: bool = False,
    kubeconfig: AnyPath | None = None,
    context: str | None = None,
) -> Snapshot:
    """Read saved files and folders or, with none, the cluster that kubectl would use. `live` reads both.

    Raises `InputError` for a bad file or configuration, and `ClusterError` if the cluster cannot be read.
    """
    settings = None if config is None else read_config(Path(config))
    if files and not live:
        builder, pools, now = SnapshotBuilder(settings or Config()), None, None
    else:
        (builder, pools), now = _read_cluster(settings, Path(kubeconfig) if kubeconfig else None, context), time.time()
    for each in read_objects([str(file) for file in files], builder.warnings.append):
        builder.add(each.kind, each.api_version, each.json, each.where)
    return builder.build(pools, now)


def plan(snapshot: Snapshot) -> Plan:
    """Where pending pods would go, who would be evicted, which nodes to add and remove, and the cost."""
    return plan_document(pipeline.plan(snapshot), snapshot)


def explain(snapshot: Snapshot, pods: Iterable[str] = ()) -> Explanation:
    """Where each pod, named as `namespace/name`, fits or why it does not. None means every pending pod."""
    known = {pod.key: pod for pod in (*(each.pod for each in snapshot.running), *snapshot.pending)}
    keys = [key if "/" in key else f"default/{key}" for key in pods] or sorted(pod.key for pod in snapshot.pending)
    for key in keys:
        if key not in known:
            guess = nearest(key, known)
            raise InputError(
                f"there is no pod {key}.",
                f"did you mean {guess}?" if guess else "name one that has not finished, as namespace/name.",
            )
    return explanation_document(explain_all(snapshot, [known[key] for key in keys]), snapshot)


def _read_cluster(
    config: Config | None, kubeconfig: Path | None, context: str | None
) -> tuple[SnapshotBuilder, Mapping[str, Pool] | None]:
    # Imported here so that reading files does not pay for an HTTP client.
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    from stowage.controllers.survey import survey
    from stowage.kube.api import Api

    async def read() -> tuple[SnapshotBuilder, Mapping[str, Pool] | None]:
        async with Api(kubeconfig, context) as api:
            return await survey(api, config)

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:  # As in a notebook.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(lambda: asyncio.run(read())).result()
    return asyncio.run(read())
