"""One run from start to end: its phases, the coordinator that owns its state, and its journal."""
