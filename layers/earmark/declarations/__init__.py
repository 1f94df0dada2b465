"""What an app declares: workflows, steps, tasks, limits, providers, hooks and sources."""
