"""`stowage agent`: measures its node, and keeps best-effort pods out of the others' way. Start at `warden`."""
