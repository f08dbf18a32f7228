"""`structure` and `previous`: the jobs that look only at the graph, and start no runtime."""
