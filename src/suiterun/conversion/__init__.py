"""Converted files: takes their roundings out again."""
