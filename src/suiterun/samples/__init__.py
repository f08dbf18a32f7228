"""Real inputs, read as a stream: a file for each kind, and the batches that are made of them."""
