"""Running attempts: their turns and threads, and the call of the function. It knows nothing of a replay."""
