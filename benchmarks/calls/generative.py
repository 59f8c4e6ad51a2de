"""Reversal, samplers, likelihoods, distances and trained models."""

import tempfile
from functools import partial

from harness import Call


def ring():
    """Five blobs on a circle, a schedule, and their exact score."""
    import numpy as np

    from itolab import generative as gen

    angles = np.arange(5) * 2 * np.pi / 5
    data = gen.GaussianMixture([1, 2, 3, 2, 1], np.column_stack([np.cos(angles), np.sin(angles)]), sd=0.2)
    return gen, data, gen.VariancePreserving(), data.score_under(gen.VariancePreserving())


def reversal(paths):
    import itolab as il

    _, data, vp, score = ring()
    start = data.noised(vp, 1)
    return lambda: il.simulate(il.reverse(vp.sde, score, T=1), [0, 1], x0=start, paths=paths, rng=1)


def tabulated(paths):
    import itolab as il

    model = il.SDE.parse("dX = -sin(X)*dt + 0.8*dW")
    return lambda: il.simulate(il.reverse(model, T=1.5, x0=0.5), [0, 1.5], paths=paths, rng=1)


def sampler(method, count):
    gen, _, vp, score = ring()
    return lambda: gen.sample(score, vp, (count, 2), method=method, rng=1)


def likelihood(count):
    import itolab as il

    gen, data, vp, score = ring()
    flow, x = il.probability_flow(vp.sde, score), data.sample(count, rng=0)
    return lambda: gen.log_likelihood(flow, x)


def likelihood_flow_matching(count):
    """Its time runs from noise to data."""
    import torch
    from flow_matching.solver import ODESolver

    _, data, vp, score = ring()
    x = torch.tensor(data.sample(count, rng=0))
    solver = ODESolver(lambda x, t: 0.5 * vp.diffusion(1 - t) ** 2 * score(1 - t, x) - vp.drift(1 - t, x))
    options = {"step_size": None, "method": "dopri5", "atol": 1e-5, "rtol": 1e-5, "exact_divergence": True}
    return lambda: solver.compute_likelihood(x, lambda z: -0.5 * (z**2).sum(1), **options)


def transport(count):
    import itolab as il

    gen, data, vp, score = ring()
    flow, x = il.probability_flow(vp.sde, score), data.sample(count, rng=0)
    return lambda: gen.transport(flow, x)


def mixture(count):
    data = ring()[1]
    return lambda: data.logpdf(data.sample(count, rng=0))


def mixture_sklearn(count):
    from sklearn.mixture import GaussianMixture

    data = GaussianMixture(5, random_state=0).fit(ring()[1].sample(500, rng=0))
    return lambda: data.score_samples(data.sample(count)[0])


def losses(count):
    gen, data, vp, _ = ring()
    x = data.sample(count, rng=0)
    return lambda: [
        loss(lambda t, x: -x * t, vp, x, rng=1) for loss in (gen.score_matching_loss, gen.flow_matching_loss)
    ]


def two_samples(count):
    import numpy as np

    return np.random.default_rng(0).normal(size=(2, count, 6))


def distance(name, count, **options):
    from itolab import generative as gen

    return partial(getattr(gen, name), *two_samples(count), **options)


def sliced_pot(count):
    import ot

    return partial(ot.sliced_wasserstein_distance, *two_samples(count), n_projections=256, seed=0)


def mmd_sklearn(count):
    from sklearn.metrics.pairwise import rbf_kernel

    x, y = two_samples(count)
    return lambda: sum(
        w * rbf_kernel(a, b, gamma=0.5).mean() for w, a, b in ((1, x, x), (1, y, y), (-2, x, y))
    )


def training(name, steps):
    gen, data, *_ = ring()
    return partial(getattr(gen, name)().fit, data.sample(2000, rng=0), steps=steps, rng=1)


def learnt_samples(count):
    return partial(training("ScoreModel", 100)().sample, count, rng=1)


def learnt_log_prob(count):
    return partial(training("FlowMatching", 100)().log_prob, ring()[1].sample(count, rng=1))


def saved(width):
    gen, data, *_ = ring()
    model = gen.ScoreModel(width=width).fit(data.sample(100, rng=0), steps=1, batch=8, rng=1)

    def run():
        with tempfile.TemporaryDirectory() as folder:
            model.save(f"{folder}/model.npz")
            return gen.load(f"{folder}/model.npz")

    return run


def dynamics(name, steps):
    import numpy as np

    import itolab as il

    model = il.SDE(lambda t, x: [x[1], -np.sin(x[0]) - 0.2 * x[1]], 0.3 * (name == "NeuralSDE"))
    paths = il.simulate(model, np.linspace(0, 10, 101), x0=[2, 0], paths=20, rng=1)
    return partial(getattr(il.generative, name)().fit, paths, steps=steps, rng=1)


def in_jax(paths):
    import jax
    import jax.numpy as jnp

    import itolab as il

    model, x0 = il.SDE(lambda t, x: jnp.sin(x) - x, 0.5), jnp.zeros((paths, 3))
    run = jax.jit(lambda key: il.simulate(model, [0, 2], x0=x0, dt=0.02, method="euler", rng=key).x)
    return lambda: run(jax.random.key(1)).block_until_ready()


def in_diffrax(paths):
    import diffrax as dx
    import jax
    import jax.numpy as jnp
    import lineax

    @jax.jit
    def run(key):
        noise = dx.UnsafeBrownianPath((3 * paths,), key)
        level = dx.ControlTerm(lambda t, x, _: lineax.DiagonalLinearOperator(jnp.full_like(x, 0.5)), noise)
        terms = dx.MultiTerm(dx.ODETerm(lambda t, x, _: jnp.sin(x) - x), level)
        return dx.diffeqsolve(
            terms, dx.Euler(), 0, 2, 0.02, jnp.zeros(3 * paths), adjoint=dx.ForwardMode()
        ).ys

    return lambda: run(jax.random.key(1)).block_until_ready()


def in_torch(solver, paths):
    import torch
    from workloads import generative

    return getattr(generative, solver)(
        torch, lambda t, x: torch.sin(x) - x, lambda t, x: 0.5 * torch.cos(x), torch.zeros(paths, 3)
    )


CALLS = {
    "reverse": Call("reverse", reversal, 10, 20_000, "paths"),
    "reverse-tabulated": Call("reverse", tabulated, 10, 20_000, "paths"),
    "sample-exponential": Call("generative.sample", partial(sampler, "exponential"), 10, 20_000, "rows"),
    "sample-sde": Call("generative.sample", partial(sampler, "sde"), 10, 3000, "rows"),
    "log_likelihood": Call(
        "generative.log_likelihood probability_flow",
        likelihood,
        5,
        500,
        "rows",
        peers={"flow_matching": likelihood_flow_matching},
    ),
    "transport": Call("generative.transport", transport, 10, 1000, "rows"),
    "mixture": Call("", mixture, 10, 300_000, "rows", peers={"scikit-learn": mixture_sklearn}),
    "losses": Call(
        "generative.score_matching_loss generative.flow_matching_loss", losses, 64, 300_000, "rows"
    ),
    "sliced_wasserstein": Call(
        "generative.sliced_wasserstein",
        partial(distance, "sliced_wasserstein"),
        50,
        10_000,
        "rows",
        peers={"POT": sliced_pot},
    ),
    "mmd": Call(
        "generative.mmd",
        partial(distance, "mmd", bandwidth=1),
        50,
        1500,
        "rows",
        power=2,
        peers={"scikit-learn": mmd_sklearn},
    ),
    "score-fit": Call("", partial(training, "ScoreModel"), 25, 250, "steps"),
    "score-sample": Call("", learnt_samples, 10, 10_000, "rows"),
    "flow-log_prob": Call("", learnt_log_prob, 10, 1000, "rows"),
    "model-file": Call("generative.load", saved, 16, 200, "units", power=2),
    "neural-ode-fit": Call("", partial(dynamics, "NeuralODE"), 25, 50, "steps"),
    "neural-sde-fit": Call("", partial(dynamics, "NeuralSDE"), 25, 50, "steps"),
    "simulate-jax": Call("simulate", in_jax, 16, 20_000, "paths", peers={"Diffrax": in_diffrax}),
    "simulate-torch": Call(
        "simulate",
        partial(in_torch, "by_itolab"),
        16,
        20_000,
        "paths",
        peers={"torchsde": partial(in_torch, "by_torchsde")},
    ),
}
