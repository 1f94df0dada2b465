"""Limits: named holders, lines of waiters, and handing a place to the oldest."""
