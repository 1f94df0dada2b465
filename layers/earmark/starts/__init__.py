"""Starting a run, and what a workflow's key makes of a start."""
