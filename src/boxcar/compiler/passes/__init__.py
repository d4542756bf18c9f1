"""Graph edits, one to a file. `compiler/pipeline.py` lists them in their order."""
