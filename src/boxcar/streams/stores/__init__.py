"""Pictures that streams keep on disk, within a quota."""
