"""The bookmark queue processor and the delivery function, which work on rows of every kind."""
