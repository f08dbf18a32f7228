"""What a run produces: the records of results.json, their warnings, and how jobs and bugs are told apart."""
