"""MCMC with its diagnostics, particles, and results on disk."""

import contextlib
import io
import tempfile
from functools import partial
from pathlib import Path

from harness import WORKERS, Call, load_jax


def counts_model(xp, rows):
    """A Poisson regression on three columns."""
    import numpy as np

    rng = np.random.default_rng(0)
    data = rng.normal(size=(rows, 3))
    data, y = xp.asarray(data), xp.asarray(rng.poisson(np.exp(data @ [0.5, -0.3, 0.1])) * 1.0)
    return lambda b: xp.sum(y * (data @ b) - xp.exp(data @ b)) - b @ b / 20, 3


def walk_model(xp, size):
    """A chain of quartic wells, each tied to the next."""
    return lambda x: -xp.sum(x**2 / 2 + x**4 / 4) - xp.sum((x[1:] - x[:-1]) ** 2), size


def sampled(target, n):
    import numpy as np

    import itolab as il

    logp, size = target(np, n)
    return lambda: il.mcmc.sample(logp, np.zeros(size), rng=1)


def sampled_nuts(target, n):
    from workloads.samplers import nuts_chains

    sample = nuts_chains(lambda xp: target(xp, n), diagonal=True)
    return lambda: load_jax().block_until_ready(sample(1))


def laws(draws):
    from scipy import stats

    import itolab as il

    target = {"a": stats.gamma(2.5), "b": stats.beta(2, 5), "c": stats.t(4)}
    return lambda: il.mcmc.sample(target, draws=draws, rng=1)


def proposals(draws):
    import numpy as np

    import itolab as il

    options = {"proposal": lambda x, rng: x * rng.lognormal(), "log_q": lambda y, x: -np.log(y), "rng": 1}
    return lambda: il.mcmc.sample(lambda x: 2 * np.log(x) - x**1.5, 1.0, draws, **options)


def average(draws):
    import numpy as np

    import itolab as il

    logp, size = walk_model(np, 4)
    return lambda: il.mcmc.average(logp, lambda x: x[0] * x[1], np.zeros(size), draws, control=True, rng=1)


def correlated(count):
    import numpy as np

    x = np.random.default_rng(0).normal(size=(4, count + 30, 5)).cumsum(axis=1)
    return x[:, 30:] - x[:, :-30]


def diagnostic(name, count, **options):
    import itolab as il

    return partial(getattr(il.mcmc, name), correlated(count), **options)


def by_arviz(name, count, **options):
    import arviz

    x = correlated(count)
    return lambda: [getattr(arviz, name)(x[..., k], **options) for k in range(x.shape[2])]


def some_samples(draws):
    import numpy as np

    import itolab as il

    return il.mcmc.sample(walk_model(np, 5)[0], np.zeros(5), draws, rng=1)


def summary(draws):
    import dataclasses

    samples = some_samples(draws)
    return lambda: dataclasses.replace(samples).summary()  # a copy, since diagnostics are remembered


def summary_arviz(draws):
    import arviz

    return partial(arviz.summary, some_samples(draws).to_arviz())


def rendered(plot):
    import matplotlib.pyplot as plt

    plot()
    plt.savefig(io.BytesIO())
    plt.close("all")


def trace_plot(draws):
    return partial(rendered, some_samples(draws).plot)


def soft_discs(n):
    import numpy as np

    import itolab as il

    return il, il.particles.PairPotential(lambda r: np.exp(-2 * r) / r, n, 0.5, 3.5, dim=2)


def discs(n):
    il, system = soft_discs(n)
    model = il.models.OverdampedLangevin(system, beta=20)
    return lambda: il.simulate(model, [0, 2], dt=0.01, rng=1)


def gas(n, frames=2):
    import numpy as np

    import itolab as il

    model = il.models.Langevin(il.particles.LennardJones(n, 0.3, 2.8), beta=0.5)
    return lambda: il.simulate(model, np.linspace(0, 0.8, frames), dt=0.004, rng=1)


def gas_openmm(n):
    from workloads.particles import openmm_context

    context = openmm_context(n, density=0.3, cutoff=2.8, temperature=2, dt=0.004)
    return lambda: (context.getIntegrator().step(200), context.getState(getPositions=True))


def forces(n):
    system = soft_discs(n)[1]
    return partial(system.forces, system.lattice())


def pair_distances(n):
    run = gas(n, 6)()
    return lambda: run.radial_distribution(100, 3.0, after=0)


def pair_distances_scipy(n):
    import numpy as np
    from scipy.spatial import KDTree

    run = gas(n, 6)()
    frames, box = run.system.wrap(run.positions[0]), run.system.box

    def histogram(q):
        i, j = KDTree(q, boxsize=box).query_pairs(3.0, output_type="ndarray").T
        apart = q[i] - q[j]
        return np.histogram(np.linalg.norm(apart - box * np.rint(apart / box), axis=1), 100, (0, 3))

    return lambda: [histogram(q % box) for q in frames]


def displacement(n):
    return gas(n, 101)().mean_squared_displacement


def in_folder(write):
    def run():
        with tempfile.TemporaryDirectory() as folder:
            return write(Path(folder))

    return run


def xyz(n):
    run = gas(n, 11)()
    return in_folder(lambda folder: run.save(folder / "gas.xyz"))


def particle_plot(n):
    return partial(rendered, gas(n, 21)().plot)


SPRING = "dX = V*dt; dV = (-X - X^3 - V)*dt + dW"


def to_store(paths):
    import itolab as il

    model = il.SDE.parse(SPRING)
    return lambda folder: il.simulate(
        model, 2, x0=[0, 0], paths=paths, dt=0.01, rng=1, store=folder / "x.zarr"
    )


def store_command(paths):
    from itolab.cli import main

    def write(folder):
        options = f"--x0 0,0 -T 2 --dt 0.01 --seed 1 --paths {paths} --store".split()
        with contextlib.redirect_stdout(io.StringIO()):
            main(["simulate", SPRING, *options, str(folder / "x.zarr")])

    return in_folder(write)


def from_store(read, paths):
    folder = tempfile.TemporaryDirectory()
    to_store(paths)(Path(folder.name))
    return lambda: read(Path(folder.name) / "x.zarr")


def stored_statistics(store):
    import itolab as il

    p = il.load(store)
    return p.mean(), p.std()


def stored_statistics_xarray(store):
    import xarray

    x = xarray.open_zarr(store).x
    return xarray.Dataset({"mean": x.mean("path"), "std": x.std("path")}).compute()


def on_workers(paths):
    from concurrent.futures import ThreadPoolExecutor

    import itolab as il

    model, pool = il.SDE.parse(SPRING), ThreadPoolExecutor(WORKERS)
    return lambda: il.expect(model, "X^2", 2, x0=[0, 0], paths=paths, dt=0.01, rng=1, executor=pool)


def against_nuts(target, *sizes, **more):
    peers = {"BlackJAX": partial(sampled_nuts, target)}
    return Call("mcmc.sample", partial(sampled, target), *sizes, peers=peers, **more)


def against_arviz(name, theirs, ours=None, **options):
    make, peer = partial(diagnostic, name, **ours or {}), partial(by_arviz, theirs, **options)
    return Call(f"mcmc.{name}", make, 250, 50_000, "draws", peers={"ArviZ": peer})


CALLS = {
    "mcmc-rows": against_nuts(counts_model, 50, 2000, "rows"),
    "mcmc-unknowns": against_nuts(walk_model, 3, 100, "unknowns", power=1.25),
    "mcmc-laws": Call("mcmc.sample", laws, 100, 30_000, "draws"),
    "mcmc-proposal": Call("mcmc.sample", proposals, 100, 300_000, "draws"),
    "mcmc-average": Call("mcmc.average", average, 1000, 100_000, "draws"),
    "rhat": against_arviz("rhat", "rhat"),
    "ess": against_arviz("ess", "ess"),
    "ess-tail": against_arviz("ess", "ess", {"kind": "tail"}, method="tail"),
    "mcmc-error": against_arviz("standard_error", "mcse"),
    "autocorrelation": against_arviz("autocorrelation", "autocorr"),
    "mcmc-summary": Call("", summary, 250, 20_000, "draws", peers={"ArviZ": summary_arviz}),
    "mcmc-plot": Call("", trace_plot, 250, 20_000, "draws"),
    "particles-discs": Call("simulate", discs, 50, 5000, "particles"),
    "particles-gas": Call("simulate", gas, 100, 4000, "particles", peers={"OpenMM": gas_openmm}),
    "particles-forces": Call("", forces, 50, 100_000, "particles"),
    "particles-rdf": Call("", pair_distances, 100, 4000, "particles", peers={"SciPy": pair_distances_scipy}),
    "particles-msd": Call("", displacement, 100, 2000, "particles"),
    "particles-xyz": Call("", xyz, 100, 2000, "particles"),
    "particles-plot": Call("", particle_plot, 100, 2000, "particles"),
    "store-write": Call("simulate", lambda paths: in_folder(to_store(paths)), 10, 20_000, "paths"),
    "store-command": Call("", store_command, 10, 10_000, "paths"),
    "store-read": Call(
        "load",
        partial(from_store, stored_statistics),
        10,
        20_000,
        "paths",
        peers={"xarray": partial(from_store, stored_statistics_xarray)},
    ),
    "workers": Call("expect", on_workers, 1000, 100_000, "paths"),
}
