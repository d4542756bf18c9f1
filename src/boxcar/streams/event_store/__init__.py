"""The SQLite file that keeps events, counts, each stream's state, and what waits for a sink."""
