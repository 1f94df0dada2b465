"""Which seeds to run: `PROGRAMS=200` is the first 200, and `PROGRAMS=17:18` is seed 17 alone."""

import os


def chosen(default):
    return range(*map(int, os.environ["PROGRAMS"].split(":"))) if "PROGRAMS" in os.environ else default
