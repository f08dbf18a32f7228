"""A check is feeds, an oracle and judges. `check.run_checks` runs them, for every caller."""
