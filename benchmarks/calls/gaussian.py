"""Gaussian processes, their series, random functions and fractional noise."""

import contextlib
import io
import itertools

from harness import Call, load_jax

NOISE = 0.3


def light_curve(points):
    """Times in clumps, as of nightly observations."""
    import numpy as np

    rng = np.random.default_rng(3)
    t = (rng.exponential(0.02, points) + 0.7 * (rng.random(points) < 0.05)).cumsum()
    return t, np.cos(2 * t) + NOISE * rng.standard_normal(points)


def on_curve(kernel, job):
    def make(points):
        import itolab as il

        process, data = kernel(il.kernels), light_curve(points)
        return lambda: job(il, process, *data)

    return make


def star(kernels):
    return kernels.DampedOscillator(1.2, 3.0, 4.0) + kernels.Exponential(0.4, 0.5)


def loglik(il, process, t, y):
    return il.loglik(process, y, t, noise=NOISE)


def gradient(il, process, t, y):
    return il.loglik(process, y, t, noise=NOISE, gradient=True)


def mean(il, process, t, y):
    return il.condition(process, y, t, noise=NOISE).mean(t + 0.01)


def moments(il, process, t, y):
    post = il.condition(process, y, t, noise=NOISE)
    return post.mean(t + 0.01), post.var(t + 0.01)


def posterior_paths(il, process, t, y):
    return il.simulate(il.condition(process, y, t, noise=NOISE), t + 0.01, paths=4, rng=1)


def covariance(il, process, t, y):
    return il.condition(process, y, t, noise=NOISE).covariance(t + 0.01)


def laws(il, process, t, y):
    return il.density(il.condition(process, y, t, noise=NOISE), t + 0.01).cdf(0), il.stationary(process)


def figure(il, process, t, y):
    from matplotlib import pyplot

    picture = il.condition(process, y, t, noise=NOISE).plot().figure
    picture.savefig(io.BytesIO())
    pyplot.close(picture)


def celerite2(job):
    def make(points):
        from celerite2 import GaussianProcess, terms

        t, y = light_curve(points)
        kernel = terms.SHOTerm(sigma=1.2, rho=3.0, Q=4.0) + terms.RealTerm(a=0.16, c=2.0)
        return lambda: job(GaussianProcess(kernel, t=t, yerr=NOISE, check_sorted=False), t, y)

    return {"celerite2": make}


def tinygp_gradient(points):
    jax = load_jax()
    import tinygp
    from tinygp.kernels import quasisep

    def value(p, t, y):
        kernel = quasisep.Matern52(scale=p[1], sigma=p[0])
        return tinygp.GaussianProcess(kernel, t, diag=p[2] ** 2, assume_sorted=True).log_probability(y)

    compiled, arrays = jax.jit(jax.value_and_grad(value)), jax.device_put(light_curve(points))
    point = jax.numpy.array([1.2, 0.8, NOISE])
    return lambda: jax.block_until_ready(compiled(point, *arrays))


def cauchy(s, t):
    return 1 / (1 + (s - t) ** 2)


def scikit_learn(points):
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    t, y = light_curve(points)
    kernel = kernels.RationalQuadratic(0.5**0.5, 1.0)
    model = GaussianProcessRegressor(kernel, alpha=NOISE**2, optimizer=None)
    return lambda: model.fit(t[:, None], y).predict(t[:, None] + 0.01, return_std=True)


def hidden_speed(points):
    import itolab as il

    model, (t, y) = il.SDE.parse("dX = V*dt; dV = -(4*X + c*V)*dt + dW", c=0.4), light_curve(points)
    return lambda: il.condition(model, y, t, noise=NOISE, observe="X")["V"].mean(t)


def round_trip(digits):
    import itolab as il

    kernel = il.kernels.Periodic(1.0, 10 / digits, 2.0) * il.kernels.Exponential()
    return lambda: il.GaussianProcess.from_sde(kernel.to_sde())[0].covariance([0, 0.3, 1])


def stationary_paths(points):
    import itolab as il

    kernel = il.kernels.Function(cauchy, stationary=True)
    return lambda: il.simulate(kernel, points / 8, dt=1 / 8, paths=20, rng=1)


def series(terms):
    import itolab as il

    return lambda: il.karhunen_loeve(il.kernels.Matern32(1.0, 0.2), (0, 2), terms=terms)


def series_paths(paths):
    import numpy as np

    import itolab as il

    found = il.karhunen_loeve(il.kernels.Exponential(), (0, 2), terms=40)
    return lambda: il.simulate(found, np.linspace(0, 2, 200), paths=paths, rng=1)


def random_function(points):
    import numpy as np
    from scipy import stats

    import itolab as il

    wave = il.RandomFunction(lambda t, a, b: a * np.cos(2 * t + b), a=stats.gamma(2), b=stats.norm())
    t, y = light_curve(points)
    return lambda: il.condition(wave, y, t, noise=NOISE).var([0, 1, 2])


def noise(paths):
    import numpy as np

    import itolab as il

    return lambda: il.simulate(il.FractionalGaussianNoise(0.8), np.arange(1500), paths=paths, rng=1)


def noise_stochastic_rs(paths):
    import stochastic_rs

    model = stochastic_rs.PyFgn(0.8, 1500, t=1500.0)
    return lambda: model.sample_par(paths)


def uneven_motion(points):
    import itolab as il

    t = light_curve(points)[0]
    return lambda: il.simulate(il.FractionalBrownianMotion(0.35), t, paths=10, rng=1)


def motion_fit(points):
    import itolab as il

    t, motion = light_curve(points)[0], il.FractionalBrownianMotion(0.35)
    x = il.simulate(motion, t, rng=1).x[0]
    return lambda: il.fit(motion, x, t)


def even_loglik(points):
    import itolab as il

    kernel, y = il.kernels.Function(cauchy, stationary=True), light_curve(points)[1]
    return lambda: il.loglik(kernel, y, dt=0.125, noise=NOISE)


def even_loglik_scipy(points):
    """Levinson's recursion, whose reflection coefficients give the determinant. It checks nothing."""
    import numpy as np
    from scipy.linalg._solve_toeplitz import levinson

    def run():
        column = cauchy(0, np.arange(points) / 8)
        column[0] += NOISE**2
        both = np.append(column[:0:-1], column)
        reflections = levinson(both[1:-1], column[1:])[1][1:]
        logs = points * np.log(column[0]) + np.arange(points - 1, 0, -1) @ np.log1p(-(reflections**2))
        return -0.5 * (y @ levinson(both, y)[0] + logs + points * np.log(2 * np.pi))

    y = light_curve(points)[1]
    return run


def rough_well(paths):
    """A new parameter each time, since the pilot's choice is remembered."""
    import itolab as il

    model, values = il.SDE.parse("dX = (a*X - X^3)*dt + 0.5*dW", a=1, hurst=0.3), itertools.count(1, 1e-6)
    return lambda: il.simulate(model, [0, 2], x0=0.1, paths=paths, params={"a": next(values)}, rng=1)


def bergomi():
    import itolab as il

    return il, il.models.RoughBergomi(hurst=0.12, eta=1.5, rho=-0.7, xi=0.04)


def bergomi_paths(paths):
    il, model = bergomi()
    return lambda: il.simulate(model, [0, 1], dt=1 / 300, x0=1, paths=paths, rng=1)


def bergomi_numpy(paths):
    import numpy as np
    from harness import WORKERS, on_threads
    from scipy import fft

    t = np.linspace(0, 1, 301)
    weights = np.diff(t**0.62) * (300 * 0.24) ** 0.5 / 0.62
    spectrum, rest = fft.rfft(weights, 600), np.sqrt(t[1:] ** 0.24 - np.cumsum(weights**2))

    def block(generator, count):
        own, shared, y = generator.standard_normal((3, count, 300))
        y = y * rest + fft.irfft(fft.rfft(shared, 600) * spectrum)[:, :300]
        v = np.full((count, 300), 0.04 / 300)
        v[:, 1:] *= np.exp(1.5 * y[:, :-1] - 1.125 * t[1:-1] ** 0.24)
        return np.exp((np.sqrt(v) * (0.51**0.5 * own - 0.7 * shared) - v / 2).sum(axis=1))

    counts = np.diff([*range(0, paths // WORKERS, 128), paths // WORKERS])
    return on_threads(lambda generator: np.concatenate([block(generator, count) for count in counts]))


def bergomi_price(effort):
    il, model = bergomi()
    return lambda: il.expect(model, "max(S - 1.05, 0)", 1, x0=1, tol=0.01 / effort**0.5, rng=1)


def command(paths):
    from itolab.cli import main

    def run():
        words = [
            "simulate",
            "fractional-ou",
            "-p",
            "hurst=0.7",
            "-p",
            "theta=1",
            "-p",
            "mu=0",
            "-p",
            "sigma=1",
        ]
        with contextlib.redirect_stdout(io.StringIO()):
            main([*words, "--x0", "0.3", "-T", "2", "--seed", "1", "--paths", str(paths)])

    return run


def points(covers, kernel, job, large, **options):
    return Call(covers, on_curve(kernel, job), 100, large, "points", **options)


CALLS = {
    "gp-star": points("loglik", star, loglik, 10**6, peers=celerite2(lambda gp, t, y: gp.log_likelihood(y))),
    "gp-slopes": points(
        "loglik", lambda k: k.Matern52(1.2, 0.8), gradient, 200_000, peers={"tinygp": tinygp_gradient}
    ),
    "gp-seasons": points("loglik", lambda k: k.Periodic(1, 1, 3.1) * k.Matern32(1, 30), loglik, 5000),
    "gp-mean": points(
        "condition", star, mean, 200_000, peers=celerite2(lambda gp, t, y: gp.predict(y, t + 0.01))
    ),
    "gp-posterior-paths": points("condition simulate", star, posterior_paths, 30_000),
    "gp-covariance": points("condition", star, covariance, 600, power=2),
    "gp-laws": points("density stationary", star, laws, 1000),
    "gp-dense": points(
        "condition", lambda k: k.Function(cauchy), moments, 400, power=3, peers={"scikit-learn": scikit_learn}
    ),
    "gp-plot": points("", star, figure, 20_000),
    "gp-hidden": Call("condition", hidden_speed, 100, 300_000, "points"),
    "gp-to-sde": Call("", round_trip, 1, 4, "harmonics", power=3),
    "gp-circulant": Call("simulate", stationary_paths, 100, 100_000, "points"),
    "series": Call("karhunen_loeve", series, 3, 20, "terms", power=3),
    "series-paths": Call("simulate", series_paths, 10, 50_000, "paths"),
    "random-function": Call("condition", random_function, 3, 50, "points"),
    "fgn": Call("simulate", noise, 4, 4000, "paths", peers={"stochastic-rs": noise_stochastic_rs}),
    "fbm-uneven": Call("simulate", uneven_motion, 100, 10_000, "points"),
    "fbm-fit": Call("fit", motion_fit, 300, 3000, "points"),
    "gp-toeplitz": Call(
        "loglik", even_loglik, 300, 3000, "points", power=2, peers={"SciPy": even_loglik_scipy}
    ),
    "fractional-pilot": Call("simulate", rough_well, 10, 20_000, "paths"),
    "bergomi-paths": Call("simulate", bergomi_paths, 10, 10_000, "paths", peers={"NumPy": bergomi_numpy}),
    "bergomi-price": Call("expect", bergomi_price, 1, 30, "times the work of tol=0.01", power=1.5),
    "command-fractional": Call("", command, 10, 10_000, "paths"),
}
