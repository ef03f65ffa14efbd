"""Read a live cluster, and its cloud, once. Nothing here writes."""

import asyncio
from collections.abc import Mapping
from http import HTTPStatus

import msgspec

from stowage import clouds
from stowage.formats import state
from stowage.formats.config import Config, parse_config
from stowage.formats.objects import wire
from stowage.formats.objects.background import KINDS
from stowage.formats.snapshot import SnapshotBuilder
from stowage.kube import paths
from stowage.kube.api import Api, ApiError, Query
from stowage.kube.watch import pages
from stowage.model.errors import StowageError
from stowage.model.group import Pool

_OUR_STATE = {"fieldSelector": f"metadata.name={state.NAME}"}


async def survey(api: Api, config: Config | None) -> tuple[SnapshotBuilder, Mapping[str, Pool] | None]:
    """With no configuration, use that of the Stowage that runs there, if one does."""
    warnings: list[str] = []
    stored = await _stored_state(api)
    if config is None:
        try:
            config = parse_config(stored.config, f"ConfigMap {state.NAME}") if stored.config else Config()
        except StowageError as error:
            warnings.append(f"the cluster's configuration is not used: {error.problem}")
            config = Config()
    builder = SnapshotBuilder(config)
    builder.state, builder.warnings = stored, warnings

    async def read(kind: str, path: str, query: Query | None = None) -> None:
        try:
            async for page in pages(api, path, query):
                for item in page.items or ():
                    builder.add(kind, "v1", item, "the cluster")
        except ApiError as error:
            if kind not in KINDS or error.status not in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
                raise
            warnings.append(f"{kind} objects may not be listed, so the answer leaves them out.")

    await read("Node", paths.NODES)
    await read("Pod", paths.PODS, paths.UNFINISHED)
    await asyncio.gather(*(read(kind, each.path) for kind, each in KINDS.items()))
    return builder, await _pools(api, config, warnings)


async def _stored_state(api: Api) -> state.State:
    found: list[msgspec.Raw] = []
    try:
        async for page in pages(api, "/api/v1/configmaps", _OUR_STATE):
            found += page.items or ()
    except ApiError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
    return state.read_state(wire.decode(found[0], state.ConfigMap)) if found else state.State()


async def _pools(api: Api, config: Config, warnings: list[str]) -> Mapping[str, Pool] | None:
    if not (config.cloud.provider and config.node_groups):
        return None
    problems: list[str] = []
    try:
        cloud = clouds.connect(config.cloud, api)
    except StowageError as error:
        pools, problems = {}, [f"{error.problem} {error.hint}"]
    else:
        try:
            pools = await clouds.describe_all(cloud, config, problems.append)
        finally:
            await cloud.close()
    # Someone with access to the cluster but not to the cloud should still get an answer.
    warnings += (
        problems if pools else [f"nodes are matched to groups by labels, as the cloud did not answer: {min(problems)}"]
    )
    return pools or None
