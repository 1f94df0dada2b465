"""Reads earlier journals, events and messages. Format 1 is 0.1.0's, and format 2 is 0.2.0's."""
