"""`suiterun init`, and models that run with no suite. Both need keys under which a model runs and tests something."""
