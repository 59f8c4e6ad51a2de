"""il.simulate on JAX and PyTorch arrays: the same schemes, the right laws, and gradients."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import assert_covariance, assert_law, assert_mean, assert_variance
from scipy import stats

import itolab as il


@pytest.fixture(params=["jax", "torch"])
def xp(request):
    library = jnp if request.param == "jax" else pytest.importorskip("torch")
    # These runs are tiny, so nearly all of their time would go to optimising code.
    jax.config.update("jax_disable_most_optimizations", True)
    with jax.enable_x64(True):
        yield library
    jax.config.update("jax_disable_most_optimizations", False)


def array(xp, values):
    return xp.asarray(np.array(values, float))


def slope(xp, function, value):
    if xp is jnp:
        return float(jax.grad(function)(value))
    point = array(xp, value).requires_grad_()
    return float(xp.autograd.grad(function(point), point)[0])


def coupled(xp):
    """Each noise depends on both components."""
    return il.SDE(
        lambda t, x, a: a * xp.sin(x + t),
        lambda t, x: 0.5 + 0.2 * xp.cos(x + x.sum(-1)[..., None]),
        {"a": 0.7},
    )


@pytest.mark.parametrize("method", ["euler", "heun"])
def test_given_noise_gives_the_compiled_engines_paths(xp, method):
    generator = np.random.default_rng(0)
    x0, noise = generator.normal(size=(5, 2)), generator.normal(size=(5, 8, 2)) * 8**-0.5
    plain = il.SDE(lambda t, x: 0.7 * np.sin(x + t), lambda t, x: 0.5 + 0.2 * np.cos(x + x.sum()))
    expected = il.simulate(plain, [0, 0.5, 1], x0=il.PerPath(x0), noise=noise, method=method)
    found = il.simulate(coupled(xp), [0, 0.5, 1], x0=array(xp, x0), noise=noise, method=method)
    assert type(found.x) is type(array(xp, x0))
    np.testing.assert_allclose(found, expected.x, atol=1e-12)
    np.testing.assert_allclose(found.brownian(), expected.brownian(), atol=1e-12)


@pytest.mark.parametrize("method", ["euler", "milstein"])
def test_text_with_shared_noises_gives_the_compiled_engines_paths(xp, method):
    model = il.SDE.parse("dX = -Y*dt + 0.3*X*dW; dY = X*exp(-t)*dt + 0.2*X*Y*dW")
    x0, noise = np.array([[1, 0.5], [0.2, -1], [2, 1]]), np.random.default_rng(1).normal(size=(3, 6)) * 0.4
    expected = il.simulate(model, 1, x0=il.PerPath(x0), noise=noise, method=method)
    found = il.simulate(model, 1, x0=array(xp, x0), noise=noise, method=method)
    np.testing.assert_allclose(found["Y"], expected["Y"], atol=1e-12)


def test_the_default_step_is_accurate_for_a_batch_of_any_shape(xp):
    p = il.simulate(
        il.models.OrnsteinUhlenbeck(theta=2, mu=1, sigma=0.3), [0, 0.3, 2], x0=xp.zeros((5000, 2, 2)), rng=1
    )
    assert (p.x.shape, p.method) == ((5000, 3, 2, 2), "sra")
    assert p.bias < 0.005
    x = np.asarray(p.at(0.3)).ravel()
    assert_mean(x, 1 - np.exp(-0.6), bias=5e-4)
    assert_variance(x, 0.0225 * (1 - np.exp(-1.2)), bias=0.005)
    assert "sra" in repr(pickle.loads(pickle.dumps(p)))


@pytest.mark.parametrize(("calculus", "mean"), [("ito", 1.648721), ("stratonovich", 2.718282)])
def test_the_model_decides_the_calculus(xp, calculus, mean):
    model = il.SDE(lambda t, x: 0.5 * x, lambda t, x: x, calculus=calculus)
    p = il.simulate(model, [0, 1], x0=xp.ones(4000), dt=1 / 32, rng=2)
    exact = mean * np.exp(np.asarray(p.brownian())[:, 1] - 0.5)
    assert p.method == "sri"
    assert np.abs(np.asarray(p.x[:, 1]) / exact - 1).mean() < 0.02


def test_a_matrix_is_shared_noise(xp):
    g = array(xp, [[1, 0], [1, 2], [0, 3]])
    x = il.simulate(
        il.SDE(lambda t, x: 0 * x, lambda t, x: g), [0, 1], x0=xp.zeros((20_000, 3)), dt=0.5, rng=3
    ).x
    assert_covariance(np.asarray(x[:, 1]), [[1, 1, 0], [1, 5, 6], [0, 6, 9]])
    square = il.SDE(lambda t, x: 0 * x, lambda t, x: array(xp, [[1, 0], [1, 0]]))
    x = np.asarray(il.simulate(square, [0, 1], x0=xp.zeros((2, 2)), dt=1, rng=3).x[:, 1])
    assert np.array_equal(x[:, 0], x[:, 1])


def test_gradients_match_finite_differences(xp):
    def loss(a):
        p = il.simulate(
            coupled(xp),
            [0, 0.4, 1],
            x0=array(xp, [[0.1, 1], [2, 0]]),
            dt=0.2,
            method="heun",
            params={"a": a},
            rng=4,
        )
        return (p.x**2).sum() + p.std().sum()

    assert slope(xp, loss, 0.7) == pytest.approx(float(loss(0.7001) - loss(0.6999)) / 2e-4, rel=1e-6)


def test_a_catalogue_models_parameter_has_its_gradient(xp):
    def mean(theta):
        model = il.models.OrnsteinUhlenbeck(theta=theta, mu=0, sigma=1e-9)
        return il.simulate(model, [0, 1], x0=array(xp, [1]), dt=0.02, rng=1).x[0, 1]

    assert slope(xp, mean, 1.0) == pytest.approx(-np.exp(-1), rel=1e-3)


def test_a_square_root_model_stays_in_its_domain_and_has_gradients(xp):
    model = il.SDE.parse("dX = k*(0.05 - X)*dt + 0.4*sqrt(X)*dW")

    def mean(k):
        p = il.simulate(model, [0, 2], x0=array(xp, np.full(2000, 0.1)), dt=0.05, params={"k": k}, rng=5)
        assert p.x.min() >= 0
        return p.mean()[1]

    assert np.isfinite(slope(xp, mean, 0.2))


def test_an_ode_is_accurate_forwards_and_backwards(xp):
    logistic = il.ODE(lambda t, x, r: r * x * (1 - x))
    p = il.simulate(logistic, [2, 1, -3], x0=array(xp, [1 / (1 + np.exp(-2))]), params={"r": 1.0})
    np.testing.assert_allclose(p.x[0], 1 / (1 + np.exp(-p.t)), atol=1e-6)
    end = slope(
        xp, lambda r: il.simulate(logistic, [0, 1], x0=array(xp, [0.5]), params={"r": r}).x[0, 1], 1.0
    )
    assert end == pytest.approx(np.e / (1 + np.e) ** 2, rel=1e-5)


def test_a_score_in_the_framework_reverses_state_dependent_noise(xp):
    def score(t, x):
        return -(1 + (xp.log(x) - 0.12 * t) / (0.09 + 0.36 * t)) / x

    late = stats.lognorm(0.45**0.5, scale=np.exp(0.12)).rvs((3000, 2), random_state=0)
    back = il.reverse(il.SDE(lambda t, x: 0.3 * x, lambda t, x: 0.6 * x), score, 1)
    x = il.simulate(back, [0, 1], x0=array(xp, late), dt=0.02, rng=6).x[:, 1]
    assert_law(np.asarray(x).ravel(), stats.lognorm(0.3).cdf)


def test_the_divergence_of_a_matrix_is_the_compiled_one(xp):
    model = il.SDE.parse("dX = -X*dt + sin(Y)*dW1 + X*dW2; dY = -Y*dt + X*Y*dW1")
    flow, x0 = il.probability_flow(model, lambda t, x: -x), np.array([[0.3, 1.0], [1.0, -0.4], [0.1, 0.2]])
    expected = il.simulate(flow, [0, 0.2], x0=il.PerPath(x0), dt=0.1, method="euler").x
    np.testing.assert_allclose(
        il.simulate(flow, [0, 0.2], x0=array(xp, x0), dt=0.1, method="euler"), expected
    )


@pytest.mark.parametrize(
    ("xp", "shape"), [("torch", (1,)), ("jax", (40, 2)), ("torch", (3, 20))], indirect=["xp"]
)
def test_an_unstable_step_is_refused_though_the_paths_stay_finite(xp, shape):
    model = il.SDE(lambda t, x: -50 * xp.sin(x), 0.3)
    options = {"x0": xp.zeros(shape, dtype=xp.float32), "dt": 0.05, "method": "euler", "rng": 1}
    with pytest.raises(il.DivergenceError, match=r"dt = 0\.05 is unstable"):
        il.simulate(model, [0, 5], **options)


def test_only_a_step_that_amplifies_decay_is_refused():
    torch = pytest.importorskip("torch")

    def run(drift, t=(0, 1), dt=0.05, start=0.1, **options):
        return il.simulate(il.ODE(drift), t, x0=torch.full((4, 2), start), dt=dt, method="euler", **options)

    turn = torch.tensor([[0, 9.0], [-9, 0]])
    run(lambda t, x: -50 * x.sin(), dt=0.03)
    run(lambda t, x: -50 * x.sin(), check=False)
    run(lambda t, x: x @ turn)
    run(lambda t, x: -x.sign(), start=0.0)
    run(lambda t, x: -torch.nn.functional.dropout(x))
    for drift, t in (lambda t, x: x @ turn - x, (0, 1)), (lambda t, x: 50 * x.sin(), (1, 0)):
        with pytest.raises(il.DivergenceError, match="unstable"):
            run(drift, t)


def test_steps_lost_to_rounding_are_refused():
    with pytest.raises(ValueError, match="lost to rounding"):
        il.simulate(il.SDE(lambda t, x: -x, 1), [0, 1], x0=jnp.ones(4, "bfloat16"), dt=0.001)


def test_a_torch_module_trains_in_its_own_precision():
    torch = pytest.importorskip("torch")

    class Drift(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(2, 2)

        def forward(self, t, x):
            return self.layer(x) * torch.cos(t)

    model = il.SDE(Drift(), lambda t, x, s: s, {"s": 0.1})
    p = il.simulate(model, 1, x0=torch.ones(4, 2), dt=0.25, rng=1)
    p.x[:, -1].sum().backward()
    assert p.x.dtype == torch.float32
    assert model.drift.layer.weight.grad.abs().min() > 0
    assert p.to_pandas().shape == (20, 2)
    with pytest.raises(TypeError, match="tensor x0"):
        il.simulate(model, 1, x0=[1, 1])


@pytest.mark.parametrize("shape", [(32,), (2, 20)])
def test_under_jit_an_unstable_step_is_not_passed_off_as_an_answer(shape):
    def spread(rate, check=True):
        model = il.SDE(lambda t, x: -rate * jnp.sin(x), 0.3)
        options = {"dt": 0.05, "method": "euler", "rng": 1, "check": check}
        return il.simulate(model, [0, 3], x0=jnp.zeros(shape), **options).x[:, -1].std()

    both = jax.jit(jax.vmap(jax.value_and_grad(spread)))
    with pytest.warns(il.AccuracyWarning, match="dt = 0.05 is unstable"):
        values, slopes = np.array(both(jnp.array([5.0, 50.0])))
    assert np.isnan([values, slopes]).tolist() == [[False, True]] * 2
    assert values[0] == pytest.approx(float(jax.jit(spread, static_argnums=1)(5.0, False)), rel=1e-5)
    with pytest.warns(il.AccuracyWarning, match="blew up"):
        assert np.isnan(both(jnp.array([5.0, np.inf]))[0][1])


def test_under_jit_a_long_run_is_right_and_its_gradient_needs_little_memory():
    def end(a, key, steps, t=(0, 1)):
        model = il.SDE(lambda t, x: a * jnp.tanh(x), 0.1)
        return il.simulate(model, t, x0=jnp.ones((64, 8)), dt=1 / steps, method="euler", rng=key).x

    def memory(steps):
        gradient = jax.jit(jax.grad(lambda a, key: end(a, key, steps).sum()))
        return gradient.lower(1.0, jax.random.key(0)).compile().memory_analysis().temp_size_in_bytes

    assert memory(6400) < 8 * memory(400)
    times = np.array([0, 0.005, 0.01, 0.3, 0.995, 1])
    every = jax.jit(lambda key: (end(-1.0, key, 200, 1), end(-1.0, key, 200, times)))(jax.random.key(1))
    np.testing.assert_allclose(every[0][:, np.rint(200 * times).astype(int)], every[1], atol=1e-5)
    with pytest.warns(il.AccuracyWarning, match="same noise"):
        jax.eval_shape(lambda a: end(a, None, 4), 1.0)


@pytest.mark.parametrize(
    ("model", "options", "error", "message"),
    [
        (il.SDE(lambda t, x: x[0], 1), {}, ValueError, r"drift has shape \(2,\)"),
        (il.SDE(lambda t, x: [x[1], -x[0]], 1), {}, TypeError, "returned a list"),
        (il.SDE(lambda t, x: x, lambda t, x: x[:, 0]), {}, ValueError, r"diffusion has shape \(3,\)"),
        (il.SDE(lambda t, x: x, 1, boundary=il.Reflect(0)), {}, ValueError, "a boundary"),
        (il.SDE(lambda t, x: x, 1, hurst=0.3), {}, ValueError, "fractional noise"),
        (il.SDE(lambda t, x: x, 1), {"device": "cuda"}, ValueError, "where it lies"),
        (il.SDE(lambda t, x: x, 1), {"method": "qe"}, ValueError, "It can use 'euler'"),
        (il.SDE(lambda t, x: x, 1), {"paths": 7}, ValueError, "first axis"),
        (il.SDE(lambda t, x: x, 1), {"threads": 1, "engine": "llvm"}, ValueError, "no use for engine"),
        (il.SDE(lambda t, x: x**3, 1), {}, il.DivergenceError, "3 of 3 paths blew up"),
    ],
)
def test_bad_input_is_named(xp, model, options, error, message):
    with pytest.raises(error, match=message):
        il.simulate(model, 10, x0=array(xp, np.full((3, 2), 3)), dt=1, rng=1, **options)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_jax_noise_is_threefry_made_normal(dtype):
    from jax.extend.random import threefry_2x32
    from scipy import stats

    from itolab.engine.threefry import normals, threefry

    key, counters = np.uint32([0x13198A2E, 0x03707344]), np.uint32([[0x243F6A88, 5], [0x85A308D3, 2**32 - 1]])
    assert np.array_equal(threefry(jnp.asarray(key), *counters), threefry_2x32(key, counters))
    with jax.enable_x64(dtype == "float64"):
        z = np.array([normals(key, number, (100_001,), np.dtype(dtype)) for number in (0, 1)])
    assert z.dtype == dtype
    assert stats.kstest(z.ravel(), "norm").pvalue > 1e-3
    halves = [*z[:, :50_000], *z[:, 50_001:]]
    for values in halves, np.square(halves):
        assert np.abs(np.corrcoef(values) - np.eye(4)).max() < 4 / 50_000**0.5
