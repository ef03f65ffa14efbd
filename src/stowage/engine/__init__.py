"""The one place that decides whether a pod fits, and where."""
