"""Values that every layer shares. Needs only numpy."""
