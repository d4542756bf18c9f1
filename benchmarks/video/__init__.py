"""Recordings and cameras."""
