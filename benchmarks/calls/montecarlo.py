"""Expectations of every kind of process, their sensitivities, and the caller's own densities."""

import contextlib
import io
import math
from functools import partial

from harness import WORKERS, Call, on_threads

WELL = "dX = (X - a*X^3)*dt + s*dW"
RATE, SIGMA, LAM, JUMP_MEAN, JUMP_STD, FLOOR = 0.02, 0.25, 3.0, -0.05, 0.1, 0.8


def well(payoff="X^2", t=2, **options):
    import itolab as il

    return partial(il.expect, il.SDE.parse(WELL, a=1.3, s=0.6), payoff, t, x0=0.2, rng=1, **options)


def summed(path, paths):
    """A hand-written Numba loop over ``path(generator)``, with the squares for an error bar."""
    import numba
    import numpy as np

    jit = partial(numba.njit, fastmath=True, error_model="numpy")
    path = jit(inline="always")(path)

    @jit(nogil=True)
    def share(rng, count):
        total = squares = 0.0
        for _ in range(count):
            value = path(rng)
            total, squares = total + value, squares + value * value
        return np.array([total, squares])

    return on_threads(lambda rng: share(rng, paths // WORKERS))


def stepped(paths):
    return well("exp(-X^2)", paths=paths, dt=0.02, method="euler")


def stepped_numba(paths):
    def path(rng):
        x = 0.2
        for _ in range(100):
            x += (x - 1.3 * x**3) * 0.02 + 0.6 * math.sqrt(0.02) * rng.standard_normal()
        return math.exp(-x * x)

    return summed(path, paths)


def tolerance(inverse):
    return well(tol=1 / inverse)


def many_times(count):
    import numpy as np

    return well(t=np.linspace(0, 2, count + 1)[1:], paths=2000, dt=2 / count)


def many_values(count):
    import numpy as np

    levels = np.linspace(-2, 2, count)
    return well(lambda x: np.maximum(x - levels, 0), paths=20_000, dt=0.1)


def many_dates(count):
    import numpy as np

    import itolab as il

    track = {"top": il.Maximum(at=np.linspace(0, 1, count + 1)[1:] ** 2)}
    return well("top", 1, track=track, paths=10_000, dt=0.1)


def many_components(size):
    import numpy as np

    import itolab as il

    model = il.SDE(lambda t, u: np.roll(u, 1) - u - u**3, 0.4)
    return partial(il.expect, model, lambda u: u @ u, 1, x0=np.zeros(size), paths=1000, dt=0.02, rng=1)


def hitting(paths):
    import itolab as il

    return well("min(tau, t)", 20, track={"tau": il.HittingTime(-0.5)}, paths=paths)


def jump_barrier(paths):
    import itolab as il

    model = il.models.Merton(mu=RATE, sigma=SIGMA, lam=LAM, jump_mean=JUMP_MEAN, jump_std=JUMP_STD)
    payoff = f"max(1.1 - S, 0)*(low > {FLOOR})"
    return partial(il.expect, model, payoff, 1, x0=1, track={"low": il.Minimum()}, paths=paths, rng=1)


def jump_barrier_numba(paths):
    drift, floor = RATE - SIGMA**2 / 2 - LAM * math.expm1(JUMP_MEAN + JUMP_STD**2 / 2), math.log(FLOOR)

    def path(rng):
        gap, left = -floor, 1.0
        while gap > 0:
            wait = min(rng.standard_exponential() / LAM, left)
            after = gap + drift * wait + SIGMA * math.sqrt(wait) * rng.standard_normal()
            if 2 * gap * after < SIGMA**2 * wait * rng.standard_exponential():
                break
            if wait == left:
                return max(1.1 - math.exp(after + floor), 0)
            gap, left = after + JUMP_MEAN + JUMP_STD * rng.standard_normal(), left - wait
        return 0.0

    return summed(path, paths)


def heston(paths, payoff="max(95 - S, 0)", **options):
    import itolab as il

    model = il.models.Heston(0.01, 1.2, 0.05, 0.6, -0.6)
    return partial(il.expect, model, payoff, 0.75, x0=[100, 0.03], paths=paths, rng=1, **options)


def heston_dates(paths):
    import itolab as il

    return heston(paths, "max(95 - A, 0)", track={"A": il.Average("S", at=[0.25, 0.5, 0.75])})


def many_sensitivities(count):
    import numpy as np

    def payoff(x, c):
        return np.sum(np.cos(c * x))

    return well(payoff, params={"c": np.linspace(1, 2, count)}, wrt="c", paths=10_000, dt=0.1)


def of_a_law(paths):
    import numpy as np
    from scipy import stats

    import itolab as il

    laws = [stats.norm(0, 2), stats.expon(), stats.uniform()]
    return partial(il.expect, laws, lambda x: np.cos(x[0] * x[2]) * x[1], paths=paths, rng=1)


def of_a_law_numba(paths):
    def path(rng):
        return math.cos(2 * rng.standard_normal() * rng.random()) * rng.standard_exponential()

    return summed(path, paths)


def many_dimensions(size):
    import numpy as np
    from scipy import stats

    import itolab as il

    laws = [stats.uniform()] * size
    return partial(il.expect, laws, lambda x: np.exp(-(x @ x) / size), paths=2**15, estimator="qmc", rng=1)


def many_dimensions_scipy(size):
    import numpy as np
    from scipy import integrate, stats

    def run():
        points, ends = stats.qmc.Sobol(size, rng=1), (np.zeros(size), np.ones(size))
        return integrate.qmc_quad(
            lambda x: np.exp(-(x * x).sum(axis=0) / size), *ends, n_estimates=32, n_points=1024, qrng=points
        )

    return run


def rare(paths):
    return well("X > 2", 1, shift="auto", paths=paths, dt=0.05)


def of_a_network(paths):
    import itolab as il

    network = il.ReactionNetwork.parse("0 -> A @ 20; A -> B @ 1; 2 B -> 0 @ 0.05")
    return partial(il.expect, network, "B^2", 3, x0={"A": 0, "B": 0}, paths=paths, rng=1)


def of_a_chain(paths):
    import itolab as il

    chain = il.CTMC([[-3, 2, 1], [1, -5, 4], [2, 2, -4]])
    return partial(il.expect, chain, "A", 10, x0=0, track={"A": il.Average()}, paths=paths, rng=1)


def of_a_gaussian_process(paths):
    import itolab as il

    process = il.GaussianProcess(il.kernels.Matern32())
    return partial(il.expect, process, "top", 3, track={"top": il.Maximum()}, paths=paths, dt=0.05, rng=1)


def of_fractional_motion(paths):
    import itolab as il

    process = il.FractionalBrownianMotion(0.7)
    return partial(il.expect, process, "A^2", 1, track={"A": il.Average()}, paths=paths, dt=1 / 64, rng=1)


def density(x):
    return math.e ** (-(x**4) + 2 * x * x + 0.3 * x)


def own_density(draws):
    import itolab as il

    return lambda: il.from_density(density).rvs(draws, random_state=1)


def own_density_scipy(draws):
    from types import SimpleNamespace

    from scipy.stats import sampling

    law = SimpleNamespace(pdf=density)
    return lambda: sampling.NumericalInversePolynomial(law, center=1, random_state=1).rvs(draws)


def command(paths):
    from itolab.cli import main

    words = ["expect", WELL, "top", "--track", "top=max(X)", "-p", "a=1.3", "-p", "s=0.6", "--x0", "0.2"]

    def run():
        with contextlib.redirect_stdout(io.StringIO()):
            main([*words, "--seed", "1", "--json", "--paths", str(paths)])

    return run


def plots(paths):
    import matplotlib.pyplot as plt

    estimate = well(paths=paths)()

    def run():
        estimate.confidence_interval(), repr(estimate), estimate.plot("cost"), estimate.plot("levels")
        plt.close("all")

    return run


FIVE = ["S", "V", "kappa", "theta", "xi"]

CALLS = {
    "expect-stepped": Call("expect", stepped, 1000, 500_000, "paths", peers={"Numba": stepped_numba}),
    "expect-tolerance": Call("expect", tolerance, 100, 2000, "as 1/tol", power=2),
    "expect-times": Call("expect", many_times, 10, 1000, "times"),
    "expect-values": Call("expect", many_values, 4, 200, "values"),
    "expect-dates": Call("expect", many_dates, 10, 1000, "dates"),
    "expect-components": Call("expect", many_components, 4, 200, "components"),
    "expect-hitting": Call("expect", hitting, 1000, 10_000, "paths", power=1.5),
    "expect-jump-barrier": Call(
        "expect", jump_barrier, 1000, 10**6, "paths", peers={"Numba": jump_barrier_numba}
    ),
    "expect-heston": Call("expect", heston, 1000, 5 * 10**6, "paths"),
    "expect-heston-five": Call("expect", partial(heston, wrt=FIVE), 1000, 5 * 10**6, "paths"),
    "expect-heston-dates": Call("expect", heston_dates, 1000, 100_000, "paths", power=1.25),
    "expect-pathwise": Call("expect", many_sensitivities, 2, 12, "sensitivities", power=2),
    "expect-differences": Call(
        "expect", lambda n: well("X > 0.5", wrt="s", paths=n, dt=0.05), 1000, 10**5, "paths"
    ),
    "expect-rare": Call("expect", rare, 1000, 200_000, "paths"),
    "expect-law": Call("expect", of_a_law, 1000, 2 * 10**6, "paths", peers={"Numba": of_a_law_numba}),
    "expect-integral": Call(
        "expect", many_dimensions, 4, 100, "dimensions", peers={"SciPy": many_dimensions_scipy}
    ),
    "expect-network": Call("expect", of_a_network, 100, 50_000, "paths"),
    "expect-chain": Call("expect", of_a_chain, 100, 100_000, "paths"),
    "expect-gaussian": Call("expect", of_a_gaussian_process, 100, 20_000, "paths"),
    "expect-fractional": Call("expect", of_fractional_motion, 100, 50_000, "paths"),
    "from-density": Call(
        "from_density", own_density, 100, 10**6, "draws", peers={"SciPy": own_density_scipy}
    ),
    "expect-command": Call("expect", command, 1000, 100_000, "paths", power=1.5),
    "expect-plots": Call("expect", plots, 1000, 10_000, "paths", power=0),
}
