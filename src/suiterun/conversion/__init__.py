"""Converted files: proves that one is the same network as its source, by taking its roundings out again."""
