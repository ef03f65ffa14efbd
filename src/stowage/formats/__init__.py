"""Outside shapes to and from the model."""
