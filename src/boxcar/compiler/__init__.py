"""From an export to the one detector interface: passes, quantisation and verification."""
