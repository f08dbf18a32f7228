"""Invariants: what a right model on a right runtime always does. They need no other file, and no tolerance."""
