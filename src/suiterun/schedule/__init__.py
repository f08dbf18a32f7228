"""Runs a plan: worker processes, the devices that they sit on, and the function that runs a batch."""
