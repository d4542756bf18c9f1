"""Throughput and latency, against other servers and against the limit."""
