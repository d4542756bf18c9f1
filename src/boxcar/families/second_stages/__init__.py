"""The models that run on crops and find no objects: classifiers, readers and the like."""
