"""Kubernetes objects from files, however they were saved."""

from stowage.formats.saved.document import SavedObject
from stowage.formats.saved.files import read_objects

__all__ = ["SavedObject", "read_objects"]
