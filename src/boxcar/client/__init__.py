"""Every way to talk to Triton: the public clients, the control calls and the raw wire."""
