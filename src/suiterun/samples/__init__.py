"""`samples`: real inputs, from their files to their feeds and their judges. Each kind of file has a module."""
