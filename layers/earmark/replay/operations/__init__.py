"""One module for each kind of operation, with the function behind its method of `Context`."""
