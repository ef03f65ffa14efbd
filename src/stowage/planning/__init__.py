"""Pure decisions over the engine, one to a module."""
