from stowage.cli.options import ConfigFile, Context, Files, Format, Kubeconfig, Live, Output
from stowage.cli.output import announce_compiling, emit, warn


def plan(
    files: Files = None,
    live: Live = False,
    config: ConfigFile = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    output: Output = Format.TABLE,
) -> None:
    """Show where pending pods would go, which nodes to add and remove, and the cost. Changes nothing."""
    from stowage import library
    from stowage.report.tables import plan_table

    snapshot = library.load(*files or (), config=config, live=live, kubeconfig=kubeconfig, context=context)
    announce_compiling()
    emit(library.plan(snapshot), output, plan_table)
    warn(snapshot.warnings)
