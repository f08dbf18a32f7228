"""Expands a suite into a plain list of jobs, with no runtime started."""
