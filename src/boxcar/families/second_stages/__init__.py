"""The kinds of model that say something of a crop, and find no objects. One file each."""
