"""Densities, stationary laws, passage times and the backward equation."""

import contextlib
import io
import math

import numpy as np
from harness import Call

LOGISTIC = "dX = X*(1.5 - X)*dt + 0.4*X*dW"
DUFFING = "dX = V*dt; dV = (X - X^3 - V)*dt + 0.8*dW"


def parsed(text):
    import itolab as il

    return il, il.SDE.parse(text)


def closed_form(points):
    il, model = parsed("dX = 1.2*(0.04 - X)*dt + 0.25*sqrt(X)*dW")
    x = np.linspace(1e-3, 0.3, points)
    return lambda: il.density(model, 0.7, x0=0.06).pdf(x)


def closed_form_scipy(points):
    from scipy import stats

    x, scale = np.linspace(1e-3, 0.3, points), 0.25**2 * -math.expm1(-0.84) / 4.8
    return lambda: stats.ncx2.pdf(x, 0.192 / 0.25**2, 0.06 * math.exp(-0.84) / scale, scale=scale)


def line(times):
    il, model = parsed(LOGISTIC)
    return lambda: il.density(model, np.linspace(3, 0.1, times), x0=0.2).mean()


def forced_line(horizon):
    il, model = parsed("dX = (cos(2*t) - tanh(3*X) - X)*dt + 0.6*dW")
    return lambda: il.density(model, horizon, x0=0.5).cdf(0)


def plane(times):
    il, model = parsed(DUFFING)
    return lambda: il.density(model, np.linspace(4, 2, times), x0=[1, 0]).cov()


def thin_plane(sharpness):
    """The law is a ridge, whose length over its width grows as the root of the size."""
    il, model = parsed(f"dX = -tanh(X)*dt + dW1; dY = -Y/2*dt + dW2; dW1*dW2 = {1 - 1 / sharpness}*dt")
    return lambda: il.density(model, 0.5, x0=[0.3, 0]).cov()


def flow(points):
    from scipy import stats

    il, model = parsed("dX = sin(X)*dt")
    x, start = np.linspace(0, 3, points), stats.beta(2, 3)
    return lambda: il.density(model, 1, x0=start).pdf(x)


def methods(text, x0):
    def make(points):
        il, model = parsed(text)
        law, q = il.density(model, 2, x0=x0), np.random.default_rng(0).random(points)
        x = law.sample(points, rng=0)
        return lambda: (law.pdf(x), law.cdf(x), law.score(x), law.quantile(q), law.sample(points, rng=1))

    return make


def speed_measure(points):
    il, model = parsed(LOGISTIC)
    x = np.linspace(0.1, 4, points)
    return lambda: il.stationary(model).pdf(x)


def null_vector(accuracy):
    il, model = parsed("dX = (Y - X^3)*dt + 0.8*dW1; dY = (-X - Y)*dt + 0.6*dW2")
    return lambda: il.stationary(model, tol=1 / accuracy).cov()


def passage(points):
    il, model = parsed("dX = (1.1 - X)*dt + 0.35*dW")
    t = np.linspace(0, 8, points)

    def run():
        law = il.first_passage(model, x0=0, upper=1)
        return law.mean(), law.pdf(t), law.sample(points, rng=1)

    return run


def passage_with_jumps(accuracy):
    import itolab as il

    model = il.SDE.parse("dX = 0.2*dt + 0.5*dW + 0.3*dN", jumps=il.Jumps(1.5, "normal"))
    return lambda: il.first_passage(model, x0=0, lower=-1, upper=1, tol=1 / accuracy).mean()


def put(spots):
    il, model = parsed("dS = 0.03*S*dt + 0.3*S*dW")
    x = np.linspace(35, 45, spots)
    return lambda: il.backward(model, "max(42 - S, 0)", 1, discount=0.03)(x)


def heston_put(spots):
    import itolab as il

    model = il.models.Heston(0.02, 1.5, 0.06, 0.5, -0.6)
    x = np.column_stack([np.linspace(35, 45, spots), np.full(spots, 0.05)])
    return lambda: il.backward(model, "max(42 - S, 0)", 1, discount=0.02)(x)


def put_quantlib(is_heston, *sizes):
    """One solve for one spot, on a grid whose error is nearly as small as itolab's. More spots would cost no more."""

    def make(spots):
        import QuantLib as ql

        today = ql.Settings.instance().evaluationDate
        spot, days = ql.QuoteHandle(ql.SimpleQuote(35)), ql.Actual365Fixed()
        rates = [
            ql.YieldTermStructureHandle(ql.FlatForward(today, r, days)) for r in (0.03 - 0.01 * is_heston, 0)
        ]
        option = ql.VanillaOption(ql.PlainVanillaPayoff(ql.Option.Put, 42), ql.EuropeanExercise(today + 365))
        if is_heston:
            model = ql.HestonModel(ql.HestonProcess(*rates, spot, 0.05, 1.5, 0.06, 0.5, -0.6))
        else:
            volatility = ql.BlackVolTermStructureHandle(
                ql.BlackConstantVol(today, ql.NullCalendar(), 0.3, days)
            )
            model = ql.BlackScholesMertonProcess(spot, *rates[::-1], volatility)

        def run():
            engine = ql.FdHestonVanillaEngine if is_heston else ql.FdBlackScholesVanillaEngine
            option.setPricingEngine(engine(model, *sizes))
            return option.NPV()

        return run

    return make


def command(times):
    from itolab.cli import main

    def run():
        listed = ",".join(f"{t:g}" for t in np.linspace(1, 3, times))
        with contextlib.redirect_stdout(io.StringIO()):
            main(["density", LOGISTIC, "--x0", "0.2", "--times", listed, "--json"])

    return run


CALLS = {
    "density-exact": Call("density", closed_form, 100, 200_000, "points", peers={"SciPy": closed_form_scipy}),
    "density-line": Call("density", line, 1, 200, "times"),
    "density-forced": Call("density", forced_line, 1, 30, "time units"),
    "density-plane": Call("density", plane, 1, 10, "times"),
    "density-thin": Call("density", thin_plane, 2, 20, "1/(1 - correlation)"),
    "density-flow": Call("density", flow, 100, 30_000, "points"),
    "density-methods": Call("density", methods(LOGISTIC, 0.2), 10, 100_000, "points"),
    "density-plane-methods": Call("density", methods(DUFFING, [1, 0]), 10, 10_000, "points"),
    "density-command": Call("density", command, 1, 50, "times"),
    "stationary-line": Call("stationary", speed_measure, 100, 500_000, "points"),
    "stationary-plane": Call("stationary", null_vector, 100, 1000, "1/tol"),
    "first-passage": Call("first_passage", passage, 100, 200_000, "points"),
    "first-passage-jumps": Call("first_passage", passage_with_jumps, 1000, 10_000, "1/tol"),
    "backward-line": Call(
        "backward", put, 1, 200_000, "starts", peers={"QuantLib": put_quantlib(False, 800, 3200, 2)}
    ),
    "backward-plane": Call(
        "backward", heston_put, 1, 100_000, "starts", peers={"QuantLib": put_quantlib(True, 100, 300, 100)}
    ),
}
