"""One file a detector family: how to recognise it, feed it and read it."""
