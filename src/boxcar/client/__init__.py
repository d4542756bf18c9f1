"""Clients of a served ensemble."""
