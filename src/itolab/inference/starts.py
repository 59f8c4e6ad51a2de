"""Starting values for the parameters of an SDE, whatever the units of the data."""

import functools

import numpy as np

from itolab.expr.nodes import TRANSCENDENTALS, Node
from itolab.expr.walk import dependents, ordered
from itolab.inference.classical import Regressions
from itolab.inference.diffusion import Diffusion
from itolab.inference.likelihood import Starts
from itolab.inference.magnitudes import Scales, magnitudes, scales_of
from itolab.inference.sample import Sample, Steps
from itolab.inference.unknowns import Unknowns
from itolab.sde.coefficients import TIME
from itolab.sde.equation import Equation

_MOST_STEPS, _SCREENED_STEPS = 10_000, 3000
_SCATTERED = 16
_ROUGH = 0.5
"""Twice the gain in log-likelihood that a start may leave."""


def sample_scales(sample: Sample) -> Scales:
    steps = thinned(sample.steps, _MOST_STEPS)
    span = float((sample.t[sample.edges[1:] - 1] - sample.t[sample.edges[:-1]]).max())
    return scales_of(sample.x[:: 1 + len(sample) // _MOST_STEPS], steps.y - steps.x, steps.h, span)


def thinned(steps: Steps, most: int) -> Steps:
    return steps.pick(slice(None, None, 1 + len(steps.h) // most))


def state_steps(diffusion: Diffusion, sample: Sample) -> Steps:
    """The steps between complete rows, with the columns in the order of the states."""
    steps, order = sample.complete().steps, np.argsort(diffusion.seen or [0])
    steps = steps if steps.h.all() else steps.pick(steps.h > 0)
    return steps if (np.diff(order) > 0).all() else steps._replace(x=steps.x[:, order], y=steps.y[:, order])


@functools.lru_cache(maxsize=64)
def _is_tangled(equation: Equation, symbols: tuple[Node, ...]) -> bool:
    """Whether the drift or a jump has a parameter inside a function of the state, and so perhaps many optima."""
    roots = equation.stated.drift.parts
    free, moving = dependents(roots, symbols), dependents(roots, [*equation.x.parts(), TIME])
    for node in ordered(roots):
        inner = (
            node.args[1:]
            if node.op == "div"
            else node.args
            if node.op not in ("add", "sub", "mul", "neg")
            else ()
        )
        if not free.isdisjoint(inner) and not moving.isdisjoint(inner):
            return True
    return bool(equation.stated.jumps) or any(
        node.op in TRANSCENDENTALS and node in free & moving for node in ordered(roots)
    )


def plain_start(diffusion: Diffusion, sizes: np.ndarray) -> np.ndarray:
    unknowns = diffusion.unknowns
    is_centred = (unknowns.lower < 0) & (unknowns.upper > 0) & np.isfinite(unknowns.upper - unknowns.lower)
    return unknowns.inside(
        np.where(is_centred, 0.0, np.where(sizes < 0.99 * unknowns.upper, sizes, np.inf)), sizes
    )


def given_start(diffusion: Diffusion, scales: Scales) -> list[np.ndarray]:
    """The caller's values, if there are any, with the rest chosen to suit them."""
    given = diffusion.unknowns.given
    if np.isnan(given).all():
        return []
    rest = plain_start(diffusion, magnitudes(diffusion, scales, given)[0]) if np.isnan(given).any() else given
    return [np.where(np.isnan(given), rest, given)]


def polished(regressions: Regressions, point: np.ndarray) -> np.ndarray:
    """The classical estimates, kept within the ranges."""
    unknowns, sizes = regressions.diffusion.unknowns, regressions.sizes
    noisy = regressions.fit_noise(unknowns.inside(point, sizes), regressions.moves, 20 * _ROUGH)[0]
    point = regressions.fit_drift(noisy, _ROUGH)[0]
    if len(outside := np.flatnonzero(~((unknowns.lower < point) & (point < unknowns.upper)))):
        noisy[outside] = unknowns.inside(point, 0.1 * sizes)[outside]
        point = unknowns.inside(regressions.fit_drift(noisy, _ROUGH, outside)[0], sizes)
    total, before = np.einsum("ij,ij->i", regressions.moves, regressions.moves), 1.0
    for _ in range(4):
        misses = regressions.misses(point)
        left = np.einsum("ij,ij->i", misses, misses) / total
        if left.max() < 1e-20:
            raise ValueError("the data follow the drift exactly, so they show no noise to estimate")
        if left.min() < 0.9:
            point = regressions.fit_noise(point, misses, _ROUGH)[0]
        if not left.max() < 0.05 * before:
            break
        # The noise is far less than was thought, so the drift can be told far more closely.
        point, before = unknowns.inside(regressions.fit_drift(point, _ROUGH, outside)[0], sizes), left.max()
    return point


def scattered(
    unknowns: Unknowns, centre: np.ndarray, count: int, spread: float, flips: float = 0.3
) -> np.ndarray:
    """Points around a centre, with either sign where the range allows. They are the same on every call."""
    generator = np.random.default_rng(0)
    points = centre * np.exp(spread * generator.normal(size=(count, len(centre))))
    is_flipped = (unknowns.lower < 0) & (generator.random(points.shape) < flips)
    return unknowns.inside(np.where(is_flipped, -points, points), np.abs(centre) + (centre == 0))


def exact_starts(diffusion: Diffusion) -> Starts:
    """For values of the whole state with no measurement error."""
    scales = sample_scales(diffusion.sample)
    sizes, steps = magnitudes(diffusion, scales)[0], state_steps(diffusion, diffusion.sample)
    plain, given = plain_start(diffusion, sizes), given_start(diffusion, scales)
    regressions = Regressions(diffusion, thinned(steps, _MOST_STEPS), sizes)
    has_arrays = any(diffusion.unknowns.shapes.values())
    # Equal entries make a matrix singular, so the caller's are the better seed.
    points = [polished(regressions, given[0] if has_arrays else plain)]
    if not _is_tangled(diffusion.equation, diffusion.symbols):
        return Starts(np.array(points + given), sizes)
    points += [polished(regressions, point) for point in given]
    regressions = Regressions(diffusion, thinned(steps, _SCREENED_STEPS), sizes)
    points += [
        polished(regressions, point) for point in scattered(diffusion.unknowns, plain, _SCATTERED, 1.2)
    ]
    return Starts(np.array([*points, plain, *given]), sizes, 3)


def hidden_starts(diffusion: Diffusion, fits_noise: bool, count: int) -> Starts:
    """For noisy or partial data. Any measurement noise comes last, and ``count`` candidates are scattered."""
    sample = diffusion.sample
    scales = sample_scales(sample)
    sizes = magnitudes(diffusion, scales)[0]
    points = given_start(diffusion, scales)
    if diffusion.is_whole and len(sample.complete()) > 4 * len(sample.series):
        # Over longer steps, the motion stands out from the measurement error.
        for stride in 1, 4, 16, 64:
            steps = state_steps(diffusion, sample.pick(np.arange(0, len(sample), stride)))
            if len(steps.h) >= 20 or stride == 1:
                regressions = Regressions(diffusion, thinned(steps, _SCREENED_STEPS), sizes)
                points.append(polished(regressions, points[-1] if points else plain_start(diffusion, sizes)))
    else:
        rates = np.geomspace(3 / scales.span, 0.3 / scales.step, 5)[[2, 1, 3, 0, 4]]
        points += [plain_start(diffusion, magnitudes(diffusion, scales, rate=rate)[0]) for rate in rates]
    plain = plain_start(diffusion, sizes)
    is_simple = diffusion.is_whole and not _is_tangled(diffusion.equation, diffusion.symbols)
    points = [
        *points,
        plain,
        *scattered(diffusion.unknowns, plain, count * (not is_simple), 1.0),
    ]
    if not fits_noise:
        return Starts(np.array(points), sizes, 1 if is_simple else 3)
    jitter = np.sqrt(0.5 * scales.variance * scales.step)
    with_noise = np.hstack([points, np.tile(0.7 * jitter, (len(points), 1))])
    return Starts(with_noise, np.append(sizes, jitter), 1 if is_simple else 3)
