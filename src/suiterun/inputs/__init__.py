"""Generated inputs: the keys `inputs`, `dims` and `values`, from their planning to their feeds and their judge."""
