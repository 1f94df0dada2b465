"""Events and signals: accepting them, and matching them with waits and workflows."""
