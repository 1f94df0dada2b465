"""The raced workflows on each engine. Each module is a program that runs the driver and prints JSON."""
