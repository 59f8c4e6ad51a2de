"""Steps per second for every scheme and every named model, none of which may leave the compiled engine."""

import timeit
from functools import partial

from harness import Workload

PATHS, STEPS = 20_000, 250
WELL = "dX = (X - X^3)*dt + dW"
GENERAL = "dX = -X*dt + cos(Y)*dW1; dY = -Y*dt + sin(X)*dW2"
HESTON = "dS = S*sqrt(V)*dW1; dV = 2*(0.04 - V)*dt + 0.3*sqrt(V)*dW2; dW1*dW2 = -0.7*dt"
CANDIDATES = (
    "dX = (X - X^3)*dt + 0.3*X*dW",
    WELL,
    GENERAL,
    "dX = (Y - X - X^3)*dt + dW1; dY = (X - Y)*dt + dW2",
    "dX = (X - X^3)*dt",
    "dX = dt + dW",
    "dX = X*dt + X*dW",
    "dX = -X*dt + dW",
    "dX = Y*dt; dY = -X*dt + dW",
    HESTON,
    "dX = (1 - X)*dt + sqrt(X)*dW",
)
"""Each scheme is timed on the first of these that selects it."""

RATE = {"kappa": 2.0, "theta": 0.04, "sigma": 0.3, "x0": 0.04}
PRICE = {"mu": 0.05, "sigma": 0.2, "x0": 100}
VARIANCE = {"mu": 0.05, "kappa": 2.0, "theta": 0.04, "xi": 0.3, "rho": -0.7, "x0": [100, 0.04]}
JUMPS = {"lam": 1.0, "jump_mean": -0.1, "jump_std": 0.15}
SETTINGS = {
    "GeometricBrownianMotion": PRICE,
    "OrnsteinUhlenbeck": {"theta": 2.0, "mu": 1.0, "sigma": 0.3, "x0": 0},
    "TimeChangedBrownianMotion": {"clock": lambda t: t * t},
    "VariancePreserving": {"x0": 1},
    "Vasicek": RATE,
    "HullWhite": {"a": 0.5, "sigma": 0.01, "theta": lambda t: 0.02 + 0.01 * t, "x0": 0.03},
    "CIR": RATE,
    "CKLS": RATE | {"gamma": 1.5},
    "Jacobi": RATE,
    "CEV": PRICE | {"sigma": 0.8, "gamma": 0.7},
    "Heston": VARIANCE,
    "SABR": {"beta": 0.5, "nu": 0.4, "rho": -0.3, "x0": [100, 2]},
    "Merton": PRICE | JUMPS,
    "Kou": PRICE | {"lam": 1.0, "p": 0.4, "eta1": 10.0, "eta2": 5.0},
    "Bates": VARIANCE | JUMPS,
    "DoubleWell": {"x0": 1},
    "Lorenz": {"x0": [1, 1, 1]},
    "VanDerPol": {"x0": [2, 0]},
    "FitzHughNagumo": {"x0": [0, 0]},
    "LotkaVolterra": {"alpha": 1.1, "beta": 0.4, "gamma": 0.4, "delta": 0.1, "sigma": 0.05, "x0": [10, 5]},
    "SIR": {"beta": 0.3, "gamma": 0.1, "sigma": 0.05, "x0": [990, 10, 0]},
}


def table(cases):
    """The time of one run of every case, and a row for each."""
    import itolab as il

    total, rows = 0.0, ["in all"]
    for label, model, options in cases:
        run = partial(il.simulate, model, [0, 1], paths=PATHS, dt=1 / STEPS, rng=1, **options)
        paths = run()
        if paths.engine != "llvm":
            raise RuntimeError(f"{label} ran on the {paths.engine} engine")
        seconds = min(timeit.repeat(run, number=1, repeat=5))
        total += seconds
        rate = PATHS * paths.steps / seconds / 1e6
        rows.append(f"{rate:>10,.0f} million steps/s  {paths.engine}  {paths.method:<15}{label}")
    return total, "\n".join(rows)


def every_scheme():
    import itolab as il
    from itolab.sde.binding import bind
    from itolab.sde.schemes.choice import choose_scheme

    models = {text: il.SDE.parse(text) for text in CANDIDATES}
    problems = {text: bind(model, 1, 1, (0, 1), key=0) for text, model in models.items()}
    for scheme in il.schemes():
        served = [
            t for t, p in problems.items() if scheme.applies(p) and choose_scheme(p, scheme.name) is scheme
        ]
        if not served:
            raise RuntimeError(f"no model here selects {scheme}")
        yield served[0], models[served[0]], {"method": scheme.name, "x0": 1}


def every_model():
    import itolab as il

    for make in dict.fromkeys(il.models.CATALOGUE.values()):
        yield make.__name__, make(**SETTINGS.get(make.__name__, {})), {}


WORKLOADS = {
    name: Workload(
        f"{title}, {PATHS:,} paths of {STEPS} steps",
        {"itolab": lambda cases=cases: partial(table, cases())},
        measure="own",
    )
    for name, title, cases in [
        ("schemes", "every scheme", every_scheme),
        ("catalogue", "every named model by its default scheme", every_model),
    ]
}
