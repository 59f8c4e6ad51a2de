"""Fitting, what follows from a fit, estimates with no model, and reading data."""

import contextlib
import io
import math
import tempfile
from pathlib import Path

from harness import Call

WELL = "dX = (a*X - b*X^3)*dt + s*dW"
OUTBREAK = "dS = -b*S*I/1000*dt - s*I*dW1; dI = (b*S*I/1000 - g*I)*dt + s*I*dW2"
ILLNESS = [[-0.3, 0.2, 0.1], [0.1, -0.5, 0.4], [0, 0, 0]]


def autoregression(count, noise=0.0):
    """An Ornstein-Uhlenbeck process about 5, made without itolab so that a peer's cold time is its own."""
    import itertools

    import numpy as np

    shocks, errors = np.random.default_rng(4).normal(size=(2, count))
    x = np.fromiter(itertools.accumulate(shocks.tolist(), lambda x, shock: 0.8 * x + shock), float)
    return 5 + 0.4 * x + noise * errors


def fit_exact(count):
    import itolab as il

    x = autoregression(count)
    return lambda: il.fit(il.models.Vasicek(), x, dt=0.5).stderr


def fit_exact_statsmodels(count):
    from statsmodels.tsa.ar_model import AutoReg

    x = autoregression(count)
    return lambda: AutoReg(x, 1).fit().bse


def fit_noisy(count):
    import itolab as il

    y = autoregression(count, 0.4)
    return lambda: il.fit(il.models.Vasicek(), y, dt=0.5, noise="fit").stderr


def fit_noisy_statsmodels(count):
    import numpy as np
    from statsmodels.tsa.statespace.sarimax import SARIMAX

    y, form = autoregression(count, 0.4), {"measurement_error": True, "concentrate_scale": True}
    return lambda: SARIMAX(y, np.ones(count), order=(1, 0, 0), **form).fit(disp=False, low_memory=True).bse


def fit_expansion(count):
    import itolab as il

    x = autoregression(count)
    return lambda: il.fit(il.models.CKLS(), x, dt=0.5).stderr


def fit_expansion_pymle(count):
    """Shoji and Ozaki's density, its best for this model, from a start near the answer."""
    import numpy as np
    from pymle.core.TransitionDensity import ShojiOzakiDensity
    from pymle.fit.AnalyticalMLE import AnalyticalMLE
    from pymle.fit.Minimizer import ScipyMinimizer
    from pymle.models.CKLS import CKLS

    x, bounds = autoregression(count), [(0.01, 20), (-5, -0.01), (0.01, 5), (0, 2)]
    minimizer = ScipyMinimizer("L-BFGS-B", 1e-10, {"maxiter": 250})

    def run():
        with contextlib.redirect_stdout(io.StringIO()):
            estimator = AnalyticalMLE(x, bounds, 0.5, ShojiOzakiDensity(CKLS()), minimizer)
            return estimator.estimate_params(np.array([1.5, -0.3, 0.4, 0.3]))

    return run


def recovering(make, params, x0, h, seen=None, noise=None):
    """Fit the model that ``make(il)`` gives to a path of its own."""

    def setup(count):
        import numpy as np

        import itolab as il

        model, t = make(il), np.arange(count) * (h(count) if callable(h) else h)
        path = il.simulate(model, t, x0=x0, params=params, rng=4)
        y = (path[seen] if seen else path.x)[0]
        y = y + np.random.default_rng(4).normal(0, noise or 0, y.shape)
        return lambda: il.fit(model, y, t, observe=seen, noise=noise, rng=1).stderr

    return setup


def fit_kernel(count):
    import numpy as np

    import itolab as il

    t, y = np.random.default_rng(4).exponential(0.5, count).cumsum(), autoregression(count, 0.4)
    return lambda: il.fit(il.GaussianProcess(il.kernels.Matern32()), y, t, noise="fit").stderr


def fit_kernel_celerite(count):
    import celerite2
    import numpy as np
    from scipy.optimize import minimize

    t, y = np.random.default_rng(4).exponential(0.5, count).cumsum(), autoregression(count, 0.4)

    def misfit(u):
        kernel = celerite2.terms.Matern32Term(sigma=math.exp(u[0]), rho=math.exp(u[1]), eps=1e-4)
        return -celerite2.GaussianProcess(kernel, t, mean=u[2], diag=math.exp(2 * u[3])).log_likelihood(y)

    return lambda: minimize(misfit, [0, 0, y.mean(), -1], method="L-BFGS-B").x


def weather(count):
    import numpy as np

    return np.random.default_rng(4).choice(3, count, p=[0.6, 0.3, 0.1]).cumsum() % 7


def fit_chain(count):
    import itolab as il

    x = weather(count)
    return lambda: il.fit(il.MarkovChain, x).model


def fit_chain_quantecon(count):
    from quantecon.markov import estimate_mc

    x = weather(count)
    return lambda: estimate_mc(x)


def fit_visits(patients):
    import numpy as np

    import itolab as il

    illness = il.CTMC(ILLNESS)
    x = il.simulate(illness, np.arange(6), x0=0, paths=patients, rng=4).x.ravel()
    t = (np.arange(6) + np.random.default_rng(4).uniform(-0.1, 0.1, (patients, 6))).ravel()
    return lambda: il.fit(illness, x, t, by=np.repeat(np.arange(patients), 6)).stderr


def fit_network(exact):
    def setup(count):
        import numpy as np

        import itolab as il

        network = il.ReactionNetwork.parse("0 -> X @ k; X -> 0 @ g")
        paths = il.simulate(network, np.arange(count), x0=20, params={"k": 12.0, "g": 0.6}, rng=4)
        return lambda: il.fit(network, paths, exact=exact).stderr

    return setup


def fit_panel(series):
    import itolab as il

    y = autoregression(20 * series, 0.4).reshape(series, 20)
    return lambda: il.fit(il.models.Vasicek(), list(y), dt=0.5, noise="fit").stderr


def loglik_exact(count):
    import itolab as il

    x, model = autoregression(count), il.models.CIR(0.4, 5.0, 0.3)
    return lambda: il.loglik(model, x, dt=0.5)


def loglik_exact_scipy(count):
    from scipy.stats import ncx2

    x, scale = autoregression(count), 0.09 * -math.expm1(-0.2) / 1.6
    return lambda: ncx2.logpdf(x[1:], 8 / 0.09, x[:-1] * math.exp(-0.2) / scale, scale=scale).sum()


def loglik_particles(count):
    import itolab as il

    y, model = autoregression(count, 0.4) - 5, il.SDE.parse(WELL, a=-0.3, b=0.1, s=0.6)
    return lambda: il.loglik(model, y, dt=0.5, noise=0.4, rng=1)


def after_a_fit(use, count=None, **options):
    """``use(il, fit, n)`` on a fit of n points, or of so many if n counts something else."""

    def setup(n):
        import dataclasses

        import itolab as il

        given = {name: make() for name, make in options.items()}
        fit = il.fit(il.models.CIR(), autoregression(count or n), dt=0.5, **given)
        return lambda: use(il, dataclasses.replace(fit), n)  # a copy has cached nothing

    return setup


def prior():
    from scipy import stats

    return {"kappa": stats.gamma(2), "theta": stats.gamma(5), "sigma": stats.lognorm(1)}


def saved(il, fit, _):
    with tempfile.TemporaryDirectory() as folder:
        fit.save(f"{folder}/fit.json")
        return il.inference.load(f"{folder}/fit.json")


def drawn(il, fit, _):
    import matplotlib.pyplot as plt

    fit.plot()
    plt.gcf().savefig(io.BytesIO())
    plt.close("all")


def estimator(name, **options):
    def setup(count):
        import itolab as il

        x = autoregression(count)
        return lambda: getattr(il.inference, name)(x, **options)

    return setup


def volatility_numpy(count):
    import numpy as np

    x = autoregression(count)
    return lambda: np.sqrt(np.mean(np.diff(x) ** 2) / 0.5)


def quotes(rows):
    """Quoted prices by the minute, with other columns. The file is kept, so that a cold run does not write it."""
    path = Path(tempfile.gettempdir()) / f"itolab-sweep-quotes-{rows}.csv"
    if not path.exists():
        import numpy as np

        times = (np.datetime64("2019-03-01T09:00:00") + 60 * np.arange(rows)).astype(str)
        lines = (
            f"{when.replace('T', ' ')},{x + 0.01:.4f},{x:.4f},{k * 37 % 1000},XY\n"
            for k, (when, x) in enumerate(zip(times, autoregression(rows), strict=True))
        )
        path.write_text("Timestamp,Open,Close,Volume,Ticker\n" + "".join(lines))
    return path


def read(rows):
    import itolab as il

    path = quotes(rows)
    return lambda: il.read_series(path, "Close")


def read_pandas(rows):
    import pandas as pd

    path, form = quotes(rows), {"index_col": 0, "parse_dates": True, "date_format": "ISO8601"}
    return lambda: pd.read_csv(path, usecols=["Timestamp", "Close"], **form)


def command(rows):
    from itolab.cli import main

    words = ["fit", str(quotes(rows)), "--column", "Close", "--time-unit", "hours", "-m", "vasicek"]

    def run():
        with contextlib.redirect_stdout(io.StringIO()):
            assert main(words) == 0

    return run


DAY, JUMPS = 1 / 252, {"mu": 0.05, "lam": 12.0}
NORMAL_JUMPS = JUMPS | {"jump_mean": -0.03, "jump_std": 0.04}
VARIANCE = {"kappa": 4.0, "theta": 0.04, "xi": 0.5, "rho": -0.6}
fit_moments = recovering(
    lambda il: il.SDE.parse("dx = v*dt; dv = (m*(1 - x^2)*v - w*x)*dt + s*dW"),
    {"m": 1.0, "w": 2.0, "s": 0.5},
    [1, 0],
    0.1,
)
fit_merton = recovering(lambda il: il.models.Merton(), NORMAL_JUMPS | {"sigma": 0.2}, 100, DAY)
fit_kou = recovering(
    lambda il: il.models.Kou(), JUMPS | {"sigma": 0.2, "p": 0.4, "eta1": 25.0, "eta2": 18.0}, 100, DAY
)
fit_heston = recovering(lambda il: il.models.Heston(), VARIANCE | {"r": 0.05}, [100, 0.04], DAY, "S")
fit_bates = recovering(lambda il: il.models.Bates(), VARIANCE | NORMAL_JUMPS, [100, 0.04], DAY, "S")
fit_outbreak = recovering(
    lambda il: il.SDE.parse(OUTBREAK), {"b": 0.4, "g": 0.1, "s": 0.03}, [990, 5], lambda n: 70 / n, "I", 3.0
)

CALLS = {
    "fit-exact": Call("fit", fit_exact, 200, 200_000, "points", peers={"statsmodels": fit_exact_statsmodels}),
    "fit-expansion": Call("fit", fit_expansion, 200, 10_000, "points", peers={"pymle": fit_expansion_pymle}),
    "fit-moments": Call("fit", fit_moments, 200, 10_000, "points"),
    "fit-merton": Call("fit", fit_merton, 500, 10_000, "points"),
    "fit-kou": Call("fit", fit_kou, 500, 1000, "points"),
    "fit-noisy": Call("fit", fit_noisy, 200, 20_000, "points", peers={"statsmodels": fit_noisy_statsmodels}),
    "fit-panel": Call("fit", fit_panel, 3, 30, "series"),
    "fit-kernel": Call("fit", fit_kernel, 200, 20_000, "points", peers={"celerite2": fit_kernel_celerite}),
    "fit-hidden": Call("fit", fit_outbreak, 50, 100, "points"),
    "fit-heston": Call("fit", fit_heston, 250, 300, "points"),
    "fit-bates": Call("fit", fit_bates, 150, 150, "points"),
    "fit-chain": Call("fit", fit_chain, 200, 10**6, "steps", peers={"QuantEcon": fit_chain_quantecon}),
    "fit-visits": Call("fit", fit_visits, 50, 2000, "patients"),
    "fit-events": Call("fit", fit_network(True), 20, 2000, "units of time"),
    "fit-counts": Call("fit", fit_network(False), 20, 100, "rows"),
    "loglik-exact": Call("loglik", loglik_exact, 200, 500_000, "points", peers={"SciPy": loglik_exact_scipy}),
    "loglik-particles": Call("loglik", loglik_particles, 20, 200, "points"),
    "fit-intervals": Call("", after_a_fit(lambda il, fit, _: fit.summary()), 200, 50_000, "points"),
    "fit-residuals": Call("", after_a_fit(lambda il, fit, _: fit.residuals.verdict), 200, 50_000, "points"),
    "fit-forecast": Call(
        "", after_a_fit(lambda il, fit, n: fit.forecast(5, paths=n, rng=1), 500), 100, 20_000, "paths"
    ),
    "fit-bootstrap": Call(
        "", after_a_fit(lambda il, fit, n: fit.bootstrap(n, rng=1), 500), 4, 40, "replicates"
    ),
    "fit-posterior": Call(
        "",
        after_a_fit(lambda il, fit, n: (fit.posterior(n, rng=1), fit.log_evidence), 200, prior=prior),
        100,
        1000,
        "draws",
    ),
    "fit-plot": Call("", after_a_fit(drawn), 200, 10_000, "points"),
    "fit-save": Call("inference.load", after_a_fit(saved), 200, 50_000, "points"),
    "compare": Call(
        "inference.compare",
        after_a_fit(lambda il, fit, _: str(il.inference.compare({"one": fit, "other": fit}))),
        200,
        100_000,
        "points",
    ),
    "nonparametric": Call(
        "inference.nonparametric", estimator("nonparametric", dt=0.5), 200, 300_000, "points"
    ),
    "volatility": Call(
        "inference.volatility",
        estimator("volatility", dt=0.5),
        200,
        500_000,
        "points",
        peers={"NumPy": volatility_numpy},
    ),
    "hurst": Call("inference.hurst", estimator("hurst"), 200, 300_000, "points"),
    "read_series": Call("read_series", read, 200, 50_000, "rows", peers={"pandas": read_pandas}),
    "command-fit": Call("", command, 200, 50_000, "rows"),
}
