"""Stowage."""
