"""Models that learn to draw from a data set's law: score-based diffusion and flow matching."""

import functools
import math
from collections.abc import Callable
from numbers import Real
from typing import Any, ClassVar, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from itolab.core.checks import check_memory, one_of, positive_integer
from itolab.core.errors import DivergenceError
from itolab.core.summary import abridged, counted
from itolab.engine.frameworks import Array, framework_of
from itolab.generative import samplers
from itolab.generative.likelihood import Likelihood, along_flow, continuity_step, standard_logpdf
from itolab.generative.neural import matching
from itolab.generative.neural.data import (
    classes_of,
    column_names,
    in_order,
    numbers,
    places_of,
    standard_units,
    standardised,
)
from itolab.generative.neural.learner import Learner, Learnt
from itolab.generative.neural.matching import Setting, View
from itolab.generative.neural.networks import Perceptron, check_network, on_any_batch
from itolab.generative.neural.training import Plan, Task, seed_of
from itolab.generative.schedules import (
    LinearPath,
    Schedule,
    VariancePreserving,
    check_times,
    checked_schedule,
    held,
)
from itolab.generative.transport import transport
from itolab.io.files import FilePath
from itolab.random.seeds import Seed
from itolab.sde.batched import Batched
from itolab.sde.model import ODE, SDE

_SAMPLED_AT_ONCE, _SCORED_AT_ONCE = 1024, 2**15
_continuity_step = eqx.filter_jit(continuity_step)


class _Generator(Learner):
    """In raw units the noised data are ``mean + sd (alpha(t) z + sigma(t) noise)``, column by column."""

    _loss: ClassVar[Callable[..., Array]]
    schedule: Schedule
    coupling: str = "independent"

    def _settings(self) -> dict[str, Any]:
        numeric = {name: float(v) for name, v in vars(self.schedule).items() if isinstance(v, Real)}
        return super()._settings() | {"schedule": [type(self.schedule).__name__, numeric]}

    def fit(
        self,
        data: Any,
        labels: Any = None,
        *,
        steps: int | None = None,
        batch: int = 256,
        learning_rate: float | None = None,
        checkpoint: FilePath | None = None,
        progress: bool | None = None,
        rng: Seed = None,
    ) -> Self:
        """A new model, trained on the rows of ``data``, which may be of any shape and scale.

        Parameters
        ----------
        labels : a name or a whole number for each row, on which to condition.
        steps : by default twice the number of rows, but from 1,500 to 4,000. Too many memorise a small data set.
        learning_rate : Adam's, at its peak. By default it suits the default network's width, and is 0.002 for yours.
        checkpoint : a file that is written every ten seconds and on Ctrl-C. The same call resumes from it.
        progress : show a bar; by default, in a terminal or a notebook.
        """
        x = numbers(data, "data")
        mean, scale = standard_units(x.reshape(1) if not x.ndim else x, getattr(data, "columns", None))
        names, classes = ([], None) if labels is None else classes_of(labels, len(x))
        shares = np.ones(0) if classes is None else np.bincount(classes) / len(x)
        about = f"{counted(len(x), 'row')} of shape {x.shape[1:]}"
        z = standardised(x, mean, scale).astype(np.float32)
        arrays = {"mean": mean, "scale": scale, "shares": shares, "reach": 8 + 1.5 * np.abs(z).max(axis=0)}
        learnt = Learnt({"data": about, "labels": names, "columns": column_names(data)}, arrays)
        if learning_rate is None:
            learning_rate = 2e-3 if self._own_network is not None else min(1 / self._width(mean.size), 0.01)
        steps = int(np.clip(2 * len(x), 1500, 4000)) if steps is None else steps
        plan, setting = Plan.of(steps, batch, learning_rate, rng, checkpoint, progress), self._setting(learnt)
        draw = functools.partial(matching.draw_batches, z, classes, setting, plan.batch)
        identity = [z] if classes is None else [z, classes], (type(self).__name__, self._settings())
        task = Task(type(self)._loss, setting, draw, mean.size, *identity)
        network = self._new_network(learnt, plan.generator(0))
        return self._trained(network, learnt, task, plan)

    def _setting(self, learnt: Learnt) -> Setting:
        varies, reach = np.asarray(learnt.arrays["scale"] > 0), np.array(learnt.arrays["reach"], np.float32)
        return Setting(self.schedule, varies, reach, self.coupling == "ot")

    def _width(self, size: int) -> int:
        return self.width or int(np.clip(1 << (4 * size - 1).bit_length(), 64 if size <= 2 else 128, 1024))

    def _new_network(self, learnt: Learnt, generator: np.random.Generator) -> Any:
        x, classes = learnt.arrays["mean"], len(learnt.notes["labels"])
        if self._own_network is None:
            sizes = [x.size, *[self._width(x.size)] * self.depth, x.size]
            return Perceptron(sizes, generator, timed=True, labels=classes, gate=True, sharpness=2.0)
        inputs = [np.float32(0.5), np.zeros(x.shape, "f4"), *([np.int32(0)] if classes else [])]
        check_network(self._own_network, "network", [x.shape], *inputs)
        return self._own_network

    @property
    def labels(self) -> list[Any]:
        """The classes, in the order in which a network numbers them."""
        return list(self._learnt.notes["labels"])

    def given(self, label: Any) -> Self:
        """The model of one class."""
        notes = self._learnt.notes | {"given": int(places_of(label, self.labels, 1)[0])}
        return self._with(_found=Learnt(notes, self._learnt.arrays))

    @property
    def _label(self) -> int | None:
        return self._learnt.notes.get("given")

    def _units(self) -> tuple[np.ndarray, np.ndarray]:
        return self._learnt.arrays["mean"], self._learnt.arrays["scale"]

    def _view(self, *labels: Array) -> View:
        return View(self.network, self._setting(self._learnt), labels)

    def _classes(self, label: Any, rows: int) -> np.ndarray | None:
        if label is not None:
            return places_of(label, self.labels, rows)
        return None if self._label is None else np.full(rows, self._label, np.int32)

    def sample(
        self,
        n: int,
        *,
        label: Any = None,
        method: str = "exponential",
        steps: int | None = None,
        rng: Seed = None,
    ) -> np.ndarray:
        """New rows, in the data's units.

        ``label`` is one class or one for each row; without it, classes come as often as in the data.
        ``method`` and ``steps`` are those of `itolab.generative.sample`.
        """
        (mean, scale), n = self._units(), positive_integer(n, "n")
        if one_of(method, "method", samplers.DEFAULT_STEPS) in ("sde", "pc"):
            self._check_score(f"method={method!r}")
        steps = None if steps is None else positive_integer(steps, "steps")
        check_memory(24 * n * mean.size, f"a sample of {n:,} rows", "draw it in parts")
        generator, classes = np.random.default_rng(seed_of(rng)), self._classes(label, n)
        if classes is None and self.labels:
            classes = generator.choice(len(self.labels), n, p=self._learnt.arrays["shares"]).astype(np.int32)
        size, parts = 64 if n <= 64 else _SAMPLED_AT_ONCE, []
        for first in range(0, n, size):
            view = self._view(*([] if classes is None else [classes[np.arange(first, first + size) % n]]))
            noise = generator.standard_normal((size, *mean.shape), np.float32)
            parts.append(_sampled(view, noise, np.array(generator.integers(2**31), np.int32), method, steps))
        z = np.concatenate(parts)[:n]
        if not np.isfinite(z).all():
            raise DivergenceError(f"some samples are not finite with method={method!r}; take more steps")
        return mean + scale * z

    def likelihood(
        self,
        x: Any,
        *,
        label: Any = None,
        trace: str | None = None,
        probes: int = 8,
        tol: float = 1e-4,
        rng: Seed = None,
    ) -> Likelihood:
        """The log-density of each row with its errors; the options are `itolab.generative.log_likelihood`'s.

        It is given the ``label``, or else it mixes the classes as the data did.
        """
        (mean, scale), points = self._units(), numbers(in_order(x, self._learnt.notes["columns"]), "x")
        outer = points.shape[: points.ndim - mean.ndim]
        if points.shape[len(outer) :] != mean.shape:
            raise ValueError(f"x must hold rows of shape {mean.shape}, as the data did, got {points.shape}")
        z = np.float32(standardised(points, mean, scale)).reshape(-1, *mean.shape)
        classes, logs = self._classes(label, len(z)), np.zeros((1, 1))
        if classes is None and self.labels:
            logs = np.log(self._learnt.arrays["shares"])[:, None]
            z, classes = np.concatenate([z] * len(logs)), np.arange(len(logs), dtype=np.int32).repeat(len(z))
        angles = np.array([0, matching.angle_range(self.schedule)[1]])
        generator = np.random.default_rng(seed_of(rng))
        runs = []
        for part in (slice(first, first + _SCORED_AT_ONCE) for first in range(0, len(z), _SCORED_AT_ONCE)):
            view, u = self._view(*([] if classes is None else [classes[part]])), jnp.asarray(z[part])
            options = standard_logpdf, trace, probes, tol, generator, _continuity_step
            runs.append(along_flow(eqx.Partial(View.turning, view), u, angles, *options))
        value, spread, error, end = (
            np.concatenate([getattr(run, name) for run in runs], dtype=float)
            for name in ("value", "standard_error", "error", "end")
        )
        logs = logs + value.reshape(len(logs), -1)
        total = np.logaddexp.reduce(logs)
        spread, error = (
            (np.exp(logs - total) * e.reshape(logs.shape)).sum(0).reshape(outer) for e in (spread, error)
        )
        # A constant column rode along as a standard normal at zero.
        total += 0.5 * math.log(2 * math.pi) * (scale == 0).sum() - np.log(scale[scale > 0]).sum()
        return Likelihood(
            total.reshape(outer), spread, error, end, runs[0].trace, max(run.steps for run in runs)
        )

    def log_prob(self, x: Any, **options: Any) -> np.ndarray:
        """The value of `likelihood`."""
        return self.likelihood(x, **options).value

    def _check_score(self, needed_by: str) -> None:
        if self.coupling != "independent":
            raise ValueError(
                f"{needed_by} needs the score, which a velocity gives only with coupling='independent'; "
                "this model has only its flow"
            )

    def _field(self, kind: str) -> Batched:
        if self.labels and self._label is None:
            raise ValueError(
                f"this model has a {kind} for each label; choose one, as in model.given(label).{kind}"
            )
        (mean, scale), view = (
            self._units(),
            self._view(*([] if self._label is None else [np.int32(self._label)])),
        )
        return Batched(functools.partial(_at_times, (view, mean, scale, kind)), mean.shape, mean, scale)

    @property
    def score(self) -> Batched:
        """``score(t, x)`` of the noised data, in the data's units, for one state or a batch."""
        self._check_score("this")
        return self._field("score")

    @property
    def velocity(self) -> Batched:
        """``velocity(t, x)`` of the flow from the data at time 0 to noise at time 1."""
        return self._field("velocity")

    @property
    def flow(self) -> ODE:
        """The learnt ODE. It takes data at time 0 to noise at time 1, and back."""
        return ODE(self.velocity, name=f"the flow of a {type(self).__name__}")

    @property
    def sde(self) -> SDE:
        """The SDE that noises the data, in their units; ``il.reverse(model.sde, model.score, 1)`` undoes it."""
        (mean, scale), schedule = self._units(), self.schedule
        return SDE(
            lambda t, x, mean: schedule.drift(t, x - mean),
            lambda t, x, sd: schedule.diffusion(t) * sd,
            {"mean": mean, "sd": scale},
            name=repr(schedule),
        )

    def plot(self, kind: str | None = None, *, backwards: bool = True, ax: Any = None, rng: Seed = 0) -> Any:
        """The flow from noise to data, or with ``backwards=False`` from data to noise; see `Transport.plot`."""
        (mean, scale), last = self._units(), self.schedule.t_max
        if backwards:
            radius = math.hypot(self.schedule.alpha(last), self.schedule.sigma(last))
            x = mean + scale * radius * np.random.default_rng(seed_of(rng)).standard_normal(
                (4096, *mean.shape)
            )
        else:
            x = self.sample(4096, rng=rng)
        return transport(self.flow, x, (1, 0) if backwards else (0, 1)).plot(kind, ax=ax)

    def _facts(self) -> dict[str, list[str]]:
        names = (
            [] if self._found is None else self.labels if self._label is None else [self.labels[self._label]]
        )
        return {
            "schedule": [repr(self.schedule) + ", optimal-transport coupling" * (self.coupling == "ot")],
            "labels": [", ".join(abridged(list(map(str, names))))],
            **super()._facts(),
        }


@eqx.filter_jit
def _sampled(view: View, noise: Array, seed: Array, method: str, steps: int | None) -> Array:
    schedule = view.setting.schedule
    return samplers.sample(
        view.denoiser, schedule, noise, predicts="denoiser", method=method, steps=steps, rng=seed
    )


def _at_times(fixed: Any, t: Any, x: Any) -> Array:
    if (times := framework_of(t).known(t)) is not None:
        check_times(times)
    return on_any_batch(_in_raw_units, fixed, fixed[1].shape, t, x)


def _in_raw_units(fixed: Any, t: Array, x: Array) -> Array:
    view, mean, scale, kind = fixed
    schedule = view.setting.schedule
    view = view._replace(labels=tuple(jnp.full(len(x), label) for label in view.labels))
    value = getattr(view, kind)(held(t, schedule.t_min, schedule.t_max), standardised(x, mean, scale))
    return standardised(value, 0, scale) if kind == "score" else value * scale


class ScoreModel(_Generator):
    """A score-based diffusion model, trained by denoising score matching.

    Parameters
    ----------
    schedule : `VariancePreserving` by default.
    network : an Equinox module ``network(t, x)``, or ``network(t, x, label)`` if there are labels. It is given one
        standardised state, a noise level between 0 and 1 and the number of a class, and returns an array like ``x``.
    width, depth : of the default network's hidden layers. The width follows the data's size by default.
    """

    _loss = matching.score_loss

    def __init__(
        self,
        schedule: Schedule | None = None,
        *,
        network: Any = None,
        width: int | None = None,
        depth: int = 3,
    ) -> None:
        super().__init__(network, width, depth, schedule=checked_schedule(schedule or VariancePreserving()))


class FlowMatching(_Generator):
    """A flow trained by conditional flow matching. It takes the options of `ScoreModel`.

    Parameters
    ----------
    schedule : the probability path; `LinearPath` by default.
    coupling : ``"independent"``, or ``"ot"`` to pair each minibatch's data and noise by optimal transport, which
        straightens the paths so that fewer steps sample them.
    """

    _loss = matching.flow_loss

    def __init__(
        self,
        schedule: Schedule | None = None,
        *,
        coupling: str = "independent",
        network: Any = None,
        width: int | None = None,
        depth: int = 3,
    ) -> None:
        path, coupling = (
            checked_schedule(schedule or LinearPath()),
            one_of(coupling, "coupling", ("independent", "ot")),
        )
        super().__init__(network, width, depth, schedule=path, coupling=coupling)

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"coupling": self.coupling}
