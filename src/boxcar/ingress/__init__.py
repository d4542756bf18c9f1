"""The public ports: limits, the key, the queues, and sending again what a dead process held."""
