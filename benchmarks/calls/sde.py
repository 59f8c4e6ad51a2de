"""Simulating equations, and what follows from their paths."""

from harness import Call


def simulate_text(paths):
    import itolab as il

    model = il.SDE.parse("dX = (a*X - X^3 + cos(3*t))*dt + s*sqrt(1 + X^2)*dW", a=0.7, s=0.4)
    return lambda: il.simulate(model, [0, 1, 2], x0=0.3, paths=paths, rng=1)


CALLS = {
    "simulate-text": Call("simulate", simulate_text, 10, 100_000, "paths"),
}
