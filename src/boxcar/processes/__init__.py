"""Starting, watching and stopping child processes, and cleaning up after them."""
