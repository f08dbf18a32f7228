"""Files on disk: their digests, who owns them, and the cache that runs share."""
