"""Jobs with `samples` or `steps`, whose many draws are run and judged as a stream."""
