"""Types, raw buffers and tensor files. Nothing here knows of models."""
