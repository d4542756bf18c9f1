"""Scripts that the user's own Python runs, as SCRIPT CHECKPOINT GRAPH. They never import boxcar."""
