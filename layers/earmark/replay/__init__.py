"""Running a workflow function over its journal. Only the worker, and a dry run, load the engine itself."""
