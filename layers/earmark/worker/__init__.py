"""One wake of a run, from its message to the write that suspends or ends the run."""
