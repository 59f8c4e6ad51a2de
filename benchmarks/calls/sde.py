"""Simulating equations, and what follows from their paths."""

import contextlib
import io
import tempfile
from pathlib import Path

from harness import Call

FORCED = "dX = (a*X - X^3 + cos(3*t))*dt + s*sqrt(1 + X^2)*dW"


def forced():
    import itolab as il

    return il, il.SDE.parse(FORCED, a=0.7, s=0.4)


def from_text(paths):
    il, model = forced()
    return lambda: il.simulate(model, [0, 1, 2], x0=0.3, paths=paths, rng=1)


def with_pilot(horizon):
    """A new parameter each time, since the pilot's choice is remembered."""
    import itertools

    import numpy as np

    import itolab as il

    model = il.SDE(lambda t, x, a: [x[1], -a * x[1] - np.sin(x[0])], [0, 0.6], params={"a": 1})
    values = itertools.count(0.5, 1e-6)
    return lambda: il.simulate(model, [0, horizon], x0=[0, 0], paths=100, params={"a": next(values)}, rng=1)


def uneven_times(count):
    import numpy as np

    import itolab as il

    model = il.SDE.parse("dX = V*dt; dV = (-4*X - 0.3*V)*dt + dW")
    t = np.random.default_rng(0).exponential(0.1, count).cumsum()
    return lambda: il.simulate(model, t, x0=[1, 0], paths=10, rng=1)


def linear_network(size):
    import numpy as np

    import itolab as il

    drift = np.random.default_rng(0).normal(size=(size, size)) / size**0.5 - 1.5 * np.eye(size)
    model = il.SDE(lambda t, x: drift @ x, 0.3)
    return lambda: il.simulate(model, np.linspace(0, 5, 11), x0=np.ones(size), paths=200, rng=1)


def lattice(size):
    import numpy as np

    import itolab as il

    model = il.SDE(lambda t, u: np.roll(u, 1) + np.roll(u, -1) - u - u**3, 0.4)
    return lambda: il.simulate(model, [0, 2], x0=np.zeros(size), paths=32, dt=0.02, rng=1)


def stiff_heat(size):
    import itertools

    import numpy as np

    import itolab as il

    model = il.SDE(lambda t, u, k: k * (np.roll(u, 1) + np.roll(u, -1) - 2 * u) + u - u**3, 0.4)
    x0, values = np.sin(np.arange(size) * 2 * np.pi / size), itertools.count(2000.0, 1e-3)
    return lambda: il.simulate(model, [0, 1], x0=x0, paths=16, params={"k": next(values)}, rng=1)


def walls_and_jumps(paths):
    import itolab as il

    model = il.SDE.parse(
        "dX = (0.5 - X)*dt + 0.4*dW + 0.2*dN",
        jumps=il.Jumps(3.0, "normal"),
        boundary=[il.Reflect(lower=0), il.Absorb(upper=1.2)],
    )
    return lambda: il.simulate(model, [0, 4], x0=0.2, paths=paths, rng=1)


def robertson(times):
    import numpy as np

    import itolab as il

    model, t = il.ODE(robertson_rates), np.append(0, np.geomspace(1e-3, 1e4, times))
    return lambda: il.simulate(model, t, x0=[1, 0, 0], rtol=1e-6, atol=1e-10)


def robertson_scipy(times):
    import numpy as np
    from scipy.integrate import odeint

    t = np.append(0, np.geomspace(1e-3, 1e4, times))
    # It needs these tolerances for the same error, 5e-8.
    return lambda: odeint(robertson_rates, [1, 0, 0], t, rtol=3e-8, atol=3e-12, tfirst=True)


def robertson_rates(t, y):
    fast, slow = 3e7 * y[1] ** 2, 1e4 * y[1] * y[2] - 0.04 * y[0]
    return [slow, -slow - fast, fast]


def some_paths(paths):
    il, model = forced()
    return il.simulate(model, 2, x0=0.3, paths=paths, rng=1)


def statistics(paths):
    p = some_paths(paths)
    return lambda: (p.mean(), p.std(), p.quantile([0.05, 0.5, 0.95]))


def statistics_numpy(paths):
    import numpy as np

    x = some_paths(paths).x
    return lambda: (x.mean(axis=0), x.std(axis=0), np.quantile(x, [0.05, 0.5, 0.95], axis=0))


def export(paths):
    p = some_paths(paths)
    return lambda: (p.to_pandas(), p.to_xarray(), p.brownian())


def in_a_folder(write):
    def run():
        with tempfile.TemporaryDirectory() as folder:
            write(Path(folder))

    return run


def csv(paths):
    p = some_paths(paths)
    return in_a_folder(lambda folder: p.save(folder / "x.csv"))


def csv_pandas(paths):
    table = some_paths(paths).to_pandas()
    return in_a_folder(lambda folder: table.to_csv(folder / "x.csv"))


def figure(paths):
    import matplotlib.pyplot as plt

    p = some_paths(paths)
    return lambda: (p.plot().figure.savefig(io.BytesIO()), plt.close("all"))


def command(paths):
    from itolab.cli import main

    def run():
        words = ["simulate", FORCED, "-p", "a=0.7", "-p", "s=0.4", "--x0", "0.3", "-T", "2", "--seed", "1"]
        with contextlib.redirect_stdout(io.StringIO()):
            main([*words, "--paths", str(paths)])

    return run


def convergence(paths):
    il, model = forced()
    return lambda: il.convergence(model, 1, x0=0.3, method="milstein", paths=paths, rng=1)


def stability(points):
    import numpy as np

    import itolab as il

    drift, noise = np.random.default_rng(0).uniform((-3, 0), (1, 4), (points, 2)).T
    return lambda: (il.schemes(), [il.stability(name).factor(drift, noise) for name in ("milstein", "sri")])


def vector_field(paths):
    il, model = forced()
    return lambda: il.vector_field(model, (0, 2), x0=0.3, paths=paths, rng=1)


CALLS = {
    "simulate-text": Call("simulate", from_text, 10, 100_000, "paths"),
    "simulate-pilot": Call("simulate", with_pilot, 1, 1000, "units of time"),
    "simulate-uneven": Call("simulate", uneven_times, 10, 20_000, "times"),
    "simulate-linear": Call("simulate", linear_network, 3, 60, "components", power=3),
    "simulate-lattice": Call("simulate", lattice, 8, 1000, "components"),
    "simulate-stiff": Call("simulate", stiff_heat, 10, 40, "components"),
    "simulate-walls": Call("simulate", walls_and_jumps, 10, 20_000, "paths"),
    "simulate-ode": Call("simulate", robertson, 10, 1000, "times", peers={"SciPy": robertson_scipy}),
    "paths-statistics": Call("", statistics, 10, 20_000, "paths", peers={"NumPy": statistics_numpy}),
    "paths-export": Call("", export, 10, 10_000, "paths"),
    "paths-csv": Call("", csv, 2, 500, "paths", peers={"pandas": csv_pandas}),
    "paths-plot": Call("", figure, 10, 10_000, "paths"),
    "command-simulate": Call("", command, 10, 20_000, "paths"),
    "convergence": Call("convergence", convergence, 100, 2000, "paths"),
    "stability": Call("stability schemes", stability, 10, 100_000, "points"),
    "vector_field": Call("vector_field", vector_field, 3, 1000, "paths"),
}
