"""Which Philox stream each source of randomness owns. Stream 0 is the Brownian motion itself."""

SPACE_TIME = 1
"""The areas between each noise and time."""

PARTNER = 2
"""What an exact linear step knows that its Brownian increment does not, and the other way round."""

TREE = 3
"""The halving of a Brownian increment, for adaptive steps."""

INTEGRALS = 4
"""The area of all the bridges under a tracked integral."""

WAITS = 8
"""Eight streams for the bridges between an exact step's jumps."""

SQUARE_ROOT = 16
"""Gamma and Poisson variates."""

WALLS = 256
"""Three streams for each wall."""

TRACKERS = 512
"""Three streams for each tracked extreme."""

AREAS = 1024
"""Lévy areas: a stream for every two normals of a term."""

JUMPS = 4096
PER_JUMP = 32
"""Each source of jumps has this many streams: its arrivals, then its sizes."""
