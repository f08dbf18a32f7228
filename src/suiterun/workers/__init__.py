"""One worker process: starting it, its device, its deadlines, and a session that looks local."""
