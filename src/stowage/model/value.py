import msgspec


class Value(msgspec.Struct, frozen=True, gc=False):
    """An immutable record. Values hold no cycles, so the collector need not walk 100,000 pods."""


class Key(Value, frozen=True, cache_hash=True):
    """A value that is looked up often enough for its hash to be worth keeping."""
