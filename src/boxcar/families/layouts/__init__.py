"""Outputs described as data. Every detector family and every contract is decoded from a layout."""
