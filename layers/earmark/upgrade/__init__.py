"""All that knows how earlier versions stored things. Format 1 is that of 0.1.0, and format 2 that of 0.2.0."""
