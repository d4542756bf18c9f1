"""Building an engine from a graph for one kind of GPU, checking it, and caching it."""
