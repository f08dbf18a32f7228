"""The reference target's outputs: computed once into the cache, or beside the target for `samples` and `steps`."""
