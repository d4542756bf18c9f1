"""Working out what a model file is: how it is fed, and how its outputs are read."""
