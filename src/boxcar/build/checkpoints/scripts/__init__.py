"""Scripts that the user's own Python runs, as SCRIPT CHECKPOINT GRAPH [ARGUMENTS].

They never import boxcar.
"""
