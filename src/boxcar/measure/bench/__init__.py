"""`boxcar bench`: throughput and latency across server settings."""
