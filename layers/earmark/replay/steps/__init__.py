"""Steps: `step` is the state machine, `pool` gives it its turns, and `attempt` calls the function."""
