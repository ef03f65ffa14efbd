"""Lend idle CPU and memory to batch pods. `stowage.agent` is the half that runs on each node."""
