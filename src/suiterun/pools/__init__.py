"""Where tasks run: the slots of this machine, or a Ray cluster."""
