"""The detector families. Each gives layouts, evidence and a recipe; see `layouts/family.py`."""
