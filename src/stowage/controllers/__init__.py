"""The loops that act on a cluster."""
