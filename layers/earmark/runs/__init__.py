"""A run as it is stored: its head, its journal, and every change of its state."""
