"""A step as a state machine, with its backoff, its limits and its bookmark while it is parked."""
