"""One run from start to end: its phases, its journal, and the reports that it leaves."""
