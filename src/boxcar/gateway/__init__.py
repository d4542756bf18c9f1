"""A front door for people, simple clients and cameras. It is a client of the ensemble."""
