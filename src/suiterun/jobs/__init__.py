"""Runs planned jobs. `batch` puts each job's feeds, oracle and judges together from the features."""
