"""MALA at a fixed step, and effective samples a second with every option left to the library."""

import time
from functools import partial

from harness import WORKERS, Workload, load_jax, on_devices

DIM, BEND, STEP = 10, 0.5, 0.4
CHAINS, DRAWS = 4, 1000


def banana(xp):
    """x[1] is normal about 0.5 (x[0]² - 1), so its variance is 1.5. The other nine are standard normal."""

    def logp(x):
        bent = x[1] - BEND * (x[0] ** 2 - 1)
        return -0.5 * (xp.sum(x**2) - x[1] ** 2 + bent**2)

    return logp, DIM


def curved(xp):
    """The strongly twisted Gaussian of Haario, Saksman and Tamminen (1999), in two dimensions."""
    return lambda x: -(x[0] ** 2) / 200 - 0.5 * (x[1] + 0.1 * x[0] ** 2 - 10) ** 2, 2


def logistic(rows, columns, xp):
    import numpy as np

    rng = np.random.default_rng(0)
    data = rng.normal(size=(rows, columns)) + 0.5 * rng.normal(size=(rows, 1))
    labels = rng.random(rows) < 1 / (1 + np.exp(-data @ rng.normal(size=columns) * 2 / columns**0.5))
    data, labels = xp.asarray(data), xp.asarray(labels * 1.0)

    def logp(beta):
        score = data @ beta
        return xp.sum(labels * score - xp.logaddexp(0, score)) - beta @ beta / 50

    return logp, columns


def mala_itolab(chains, steps):
    import numpy as np

    import itolab as il

    logp, _ = banana(np)
    options = {"chains": chains, "warmup": 0, "method": "mala", "step": STEP, "rng": 1}
    return lambda: il.mcmc.sample(logp, np.zeros(DIM), steps, **options).x


def mala_blackjax(chains, steps, vectorise=True):
    jax = load_jax()
    import blackjax

    mala = blackjax.mala(banana(jax.numpy)[0], STEP)

    def move(state, key):
        state, _ = mala.step(key, state)
        return state, state.position

    def chain(key):
        return jax.lax.scan(move, mala.init(jax.numpy.zeros(DIM)), jax.random.split(key, steps))[1]

    many = jax.vmap(chain, out_axes=1) if vectorise else partial(jax.lax.map, chain)
    return on_devices(jax, lambda key: many(jax.random.split(key, max(1, chains // WORKERS))))


def mala_numba(chains, steps):
    from concurrent.futures import ThreadPoolExecutor

    import numba
    import numpy as np

    @numba.njit(fastmath=True, inline="always")
    def evaluate(x, grad):
        squares = 0.0
        for k in range(DIM):
            grad[k] = -x[k]
            squares += x[k] ** 2
        bent = x[1] - BEND * (x[0] ** 2 - 1)
        grad[0] += 2 * BEND * x[0] * bent
        grad[1] = -bent
        return -0.5 * (squares - x[1] ** 2 + bent**2)

    @numba.njit(nogil=True, fastmath=True)
    def simulate(rng, out):
        y, grad, y_grad = np.empty(DIM), np.empty(DIM), np.empty(DIM)
        for chain in out:
            x = np.zeros(DIM)
            logp = evaluate(x, grad)
            for step in range(steps):
                ratio = -logp
                for k in range(DIM):
                    z = rng.standard_normal()
                    y[k] = x[k] + STEP * grad[k] + (2 * STEP) ** 0.5 * z
                    ratio += z * z / 2
                y_logp = evaluate(y, y_grad)
                for k in range(DIM):
                    ratio -= (x[k] - y[k] - STEP * y_grad[k]) ** 2 / (4 * STEP)
                if ratio + y_logp > -rng.standard_exponential():
                    logp = y_logp
                    for k in range(DIM):
                        x[k], grad[k] = y[k], y_grad[k]
                for k in range(DIM):
                    chain[step, k] = x[k]

    generators, pool = np.random.Generator(np.random.SFC64(0)).spawn(WORKERS), ThreadPoolExecutor(WORKERS)

    def run():
        out = np.empty((chains, steps, DIM))
        list(pool.map(simulate, generators, np.array_split(out, WORKERS)))
        return out

    return run


def bent_variance(x):
    import numpy as np

    return f"variance {np.asarray(x)[..., 1].var():.3f} for 1.5"


def per_effective_sample(sample, seeds):
    """Seconds for 1,000 effective draws of the worst component, by the lesser of its bulk and tail sizes."""
    import numpy as np

    from itolab.mcmc import ess

    def run():
        began = time.perf_counter()
        np.asarray(sample(0))  # waits for JAX, which returns before it has finished
        first, seconds, sizes = time.perf_counter() - began, [], []
        for seed in range(1, seeds + 1):
            began = time.perf_counter()
            x = np.asarray(sample(seed))
            seconds.append(time.perf_counter() - began)
            x = x.reshape(-1, DRAWS, x.shape[-1])
            sizes.append(min(ess(x).min(), ess(x, "tail").min()))
        summary = f"{np.mean(sizes):,.0f} in {np.mean(seconds):.3g} s; first call {first:.3g} s"
        return 1000 * sum(seconds) / sum(sizes), summary

    return run


def default_itolab(target, seeds):
    import numpy as np

    import itolab as il

    logp, size = target(np)
    return per_effective_sample(lambda seed: il.mcmc.sample(logp, np.zeros(size), DRAWS, rng=seed).x, seeds)


def nuts_chains(target, diagonal):
    """Window adaptation of 300 steps, which is as short as ours, and the draws, compiled as one function."""
    jax = load_jax()
    import blackjax

    logp, size = target(jax.numpy)

    def chain(key):
        warm, keys = jax.random.split(key)
        adaptation = blackjax.window_adaptation(blackjax.nuts, logp, is_mass_matrix_diagonal=diagonal)
        (state, tuned), _ = adaptation.run(warm, jax.numpy.zeros(size), num_steps=300)
        nuts = blackjax.nuts(logp, **tuned)

        def move(state, key):
            state, _ = nuts.step(key, state)
            return state, state.position

        return jax.lax.scan(move, state, jax.random.split(keys, DRAWS))[1]

    mapped = jax.pmap(partial(jax.lax.map, chain))
    shape = (min(WORKERS, CHAINS), max(1, CHAINS // WORKERS))
    return lambda seed: mapped(jax.random.split(jax.random.key(seed), shape))


def nuts_blackjax(target, seeds, diagonal):
    return per_effective_sample(nuts_chains(target, diagonal), seeds)


def mala(chains, steps, **more):
    contenders = {"itolab": mala_itolab, "Numba": mala_numba, "BlackJAX": mala_blackjax, **more}
    return Workload(
        f"MALA on a banana in {DIM} dimensions, {chains:,} chains of {steps:,} steps, every draw kept",
        {name: partial(make, chains, steps) for name, make in contenders.items()},
        {name: 1 if name == "Numba" else 10 for name in contenders if name != "itolab"},
        bent_variance,
    )


def effective(title, target, seeds):
    peers = {
        "BlackJAX diagonal": partial(nuts_blackjax, target, seeds, True),
        "BlackJAX dense": partial(nuts_blackjax, target, seeds, False),
    }
    return Workload(
        f"1,000 effective draws of {title}, warm-up included, against NUTS",
        {"itolab": partial(default_itolab, target, seeds), **peers},
        dict.fromkeys(peers, 2),
        measure="own",
    )


WORKLOADS = {
    "mala-wide": mala(1000, 2000),
    "mala-deep": mala(4, 100_000, **{"BlackJAX in turn": partial(mala_blackjax, vectorise=False)}),
    "ess-banana": effective(f"a banana in {DIM} dimensions", banana, 10),
    "ess-curved": effective("a strongly curved banana", curved, 10),
    "ess-logistic": effective("a logistic regression, 1,000 by 25", partial(logistic, 1000, 25), 3),
    "ess-tall": effective("a logistic regression, 20,000 by 5", partial(logistic, 20_000, 5), 1),
}
