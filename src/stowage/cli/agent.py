from pathlib import Path
from typing import Annotated

import typer

from stowage.cli.options import Context, Kubeconfig
from stowage.cli.run import log_to_stderr, parse_address


def agent(
    node: Annotated[str, typer.Option(metavar="NAME", envvar="NODE_NAME", help="The node that it runs on.")],
    host_root: Annotated[
        Path, typer.Option(metavar="FOLDER", help="Where the node's sys, proc, run and var/lib/kubelet are.")
    ] = Path("/"),
    namespace: Annotated[
        str, typer.Option(metavar="NAME", help="Where to look for slo-controller-config before koordinator-system.")
    ] = "kube-system",
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="For /metrics, /healthz and /readyz.")
    ] = "127.0.0.1:8082",
    evict: Annotated[
        bool, typer.Option("--evict", help="Evict best-effort pods when the node runs short of memory or CPU.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Log what would be done, and write nothing at all.")
    ] = False,
    interval: Annotated[float, typer.Option(min=0.05, max=60, hidden=True)] = 1.0,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Report a node's usage and devices, and protect its pods from best-effort ones."""
    import asyncio
    import gc

    from stowage.agent import process

    address = parse_address("--listen", listen)
    options = process.AgentOptions(node, host_root, namespace, address, evict, dry_run, kubeconfig, context, interval)
    log_to_stderr()
    # The other commands let garbage pile up for speed. This one runs on every node, and holds little.
    gc.set_threshold(1000)
    asyncio.run(process.run(options))
