"""From the caller's options to chains that are ready to draw: checked, tuned and warmed up."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from itolab.core.checks import one_of, positive_integer, positive_number, real_array
from itolab.core.errors import AccuracyWarning, DivergenceError, warn
from itolab.engine.placement import Placement
from itolab.engine.run import ENGINES
from itolab.engine.threads import available_threads
from itolab.mcmc.bounds import Box, read_bounds
from itolab.mcmc.chains import Chains, Stretch
from itolab.mcmc.density import Density, Reader
from itolab.mcmc.laws import is_discrete, is_laws, middle_of
from itolab.mcmc.layout import Layout, read_start
from itolab.mcmc.methods import CYCLE, METHODS, Method
from itolab.mcmc.probe import Probe
from itolab.mcmc.tails import Tails, find_tails
from itolab.mcmc.warmup import IMPROPER, Warmup, varied_lengths
from itolab.random.seeds import Seed, derive_key, resolve_seed

_BURN_IN = 1000
_LEAPFROGS = 10


@dataclass(frozen=True)
class Options:
    """What `sample` and `average` have in common; `sample` says what each means."""

    chains: int | None = None
    warmup: int | None = None
    method: str | None = None
    step: float | None = None
    rng: Seed = None
    grad: Any = None
    prior: Any = None
    bounds: Any = None
    preconditioner: Any = None
    leapfrogs: int | None = None
    friction: float | None = None
    proposal: Any = None
    log_q: Any = None
    threads: int | None = None
    executor: Any = None
    device: str | None = None
    engine: str | None = None


class Sampler:
    """Construction finds all bad input; `warm_up` does the work.

    Within the library, ``logp`` may also be `Built`.
    """

    def __init__(self, logp: Any, x0: Any, options: Options) -> None:
        self.options, self.seed = options, resolve_seed(options.rng)
        if x0 is None and not (is_laws(logp) or is_laws(options.prior)):
            raise ValueError("x0 is missing: give a point at which logp is finite, such as x0=np.zeros(3)")
        if x0 is None:
            x0 = middle_of(logp if is_laws(logp) else options.prior)
        if options.proposal is None and (is_discrete(logp) or is_discrete(options.prior)):
            raise ValueError("a discrete distribution needs a proposal that moves between its values")
        count = None if options.chains is None else positive_integer(options.chains, "chains")
        self.layout, self._starts = read_start(x0, count, derive_key(self.seed, 1))
        self.reader = Reader(self.layout, self._starts[0])
        if isinstance(logp, Built):
            self._density = self.reader.with_prior(logp.build(self.reader.arguments), options.prior)
        else:
            self._density = self.reader.density(logp, options.grad, options.prior)
        self.method = self._method()
        self._step = None if options.step is None else positive_number(options.step, "step")
        self.is_tuned = self._step is None and options.proposal is None
        self._warmup = None if options.warmup is None else _count(options.warmup, "warmup")
        self._leapfrogs = (
            None if options.leapfrogs is None else positive_integer(options.leapfrogs, "leapfrogs")
        )
        self._friction = None if options.friction is None else positive_number(options.friction, "friction")
        self._place = Placement.checked(options.threads, options.executor, options.device)
        self._threads = self._place.threads or available_threads()
        self._engine = None if options.engine is None else one_of(options.engine, "engine", ENGINES)
        self._box = None if options.bounds is None else read_bounds(options.bounds, self.layout, self._starts)
        self._form, self._factor = self._preconditioner()
        self.correlation_time = 1.0
        self._tails: Tails | None = None

    @property
    def chain_count(self) -> int:
        return len(self._starts)

    @functools.cached_property
    def probe(self) -> Probe:
        return Probe(self._density, self.reader.arguments.values, self._threads)

    def tails(self, chains: Chains, draws: Callable[[], np.ndarray]) -> tuple[Tails, np.ndarray]:
        """With their `Tails.spare` for these chains. The ``draws`` are asked for unless warm-up has looked."""
        tails = self._tails or find_tails(self.probe, draws().reshape(-1, self.layout.size), chains.box)
        return tails, tails.spare(chains.box, is_local=self.method.name != "mh")

    def _method(self) -> Method:
        options, density = self.options, self._density
        usual = "mh" if options.proposal is not None else "hmc" if density.slope else "rwm"
        name = usual if options.method is None else one_of(options.method, "method", [*METHODS, "mh"])
        owners = {"leapfrogs": "hmc", "friction": "underdamped", "proposal": "mh", "log_q": "mh"}
        for option, owner in owners.items():
            if getattr(options, option) is not None and name != owner:
                raise ValueError(f"{option} belongs to method={owner!r}, but the method is {name!r}")
        if name == "mh":
            for option in "step", "bounds", "preconditioner":
                if getattr(options, option) is not None:
                    raise ValueError(f"{option} has no meaning beside a proposal, which makes the whole move")
            from itolab.mcmc.proposals import read_proposal

            return read_proposal(options.proposal, options.log_q, self.reader, self._starts[0])
        if METHODS[name].uses_gradient and density.slope is None:
            raise ValueError(
                f"method={name!r} needs the gradient of logp, which could not be traced; give grad, or use method='rwm'"
            )
        return METHODS[name]

    def _preconditioner(self) -> tuple[str | None, np.ndarray | None]:
        given, size = self.options.preconditioner, self.layout.size
        if given is None or isinstance(given, str):
            form = given and one_of(given, "preconditioner", ["none", "diagonal", "dense"])
            if form in ("diagonal", "dense") and not self.is_tuned:
                raise ValueError("a given step turns tuning off, so give the preconditioner as a covariance")
            return form, None
        covariance = real_array(given, "preconditioner")
        if covariance.shape in ((), (size,)) and (covariance > 0).all():
            return "given", np.sqrt(np.broadcast_to(covariance, size))
        if covariance.shape == (size, size) and np.allclose(covariance, covariance.T, rtol=1e-8, atol=0):
            try:
                return "given", np.linalg.cholesky(covariance)
            except np.linalg.LinAlgError:
                pass
        raise ValueError(
            f"preconditioner must be {size} positive variances, or a positive definite covariance matrix"
        )

    def _new_chains(self, method: Method, box: Box) -> Chains:
        arguments, u = self.reader.arguments.values, box.freed(self._starts) if box.sides else self._starts
        return Chains(
            method,
            self._density,
            arguments,
            u,
            box,
            self.seed,
            self._place,
            self._engine,
            factor=self._factor,
        )

    def warm_up(
        self, report: Callable[[float], None], prepare: Callable[[Chains], None] = lambda chains: None
    ) -> Chains:
        """``prepare`` may change the chains before their program is first compiled."""
        if self.is_tuned:
            chains = self._tuned(report, prepare)
        else:
            chains = self._new_chains(self.method, self._box or Box.everywhere(self.layout.size))
            chains.step, chains.friction = self._step or 1.0, self._friction or 1.0
            chains.lengths = (
                np.full(CYCLE, self._leapfrogs) if self._leapfrogs else varied_lengths(_LEAPFROGS)
            )
            prepare(chains)
            self._check_start(chains)
            if burn_in := _BURN_IN if self._warmup is None else self._warmup:
                self.check_stability(chains, chains.advance(1, burn_in, report=report))
        return chains

    def _tuned(self, report: Callable[[float], None], prepare: Callable[[Chains], None]) -> Chains:
        arguments, probe = self.reader.arguments.values, self.probe
        self._check_values(probe.at(self._starts))
        box = self._box or probe.confirmed(probe.box(self._starts[0]), self._starts)
        name, share = self.method.tuned_as or (self.method.name, 1.0)
        learns = self._form not in ("none", "given")

        def begun(name: str) -> Chains:
            chains = self._new_chains(METHODS[name], box)
            if learns:
                free = Probe(self._density, arguments, self._threads, box) if box.sides else probe
                chains.factor = free.scales(chains.u[0])
            return chains

        def tune(chains: Chains) -> Warmup:
            warmup = Warmup(chains, self._form, self._leapfrogs, report)
            self._check_start(chains)
            warmup.until_settled() if self._warmup is None else warmup.for_moves(self._warmup)
            return warmup

        while True:
            prepare(chains := begun(name))
            warmup = tune(chains)
            if not warmup.is_settled and name != "hmc" and self._density.slope and self._warmup is None:
                # Short moves lose their way in a heavy tail, so trajectories find the bulk for them.
                tune(scouts := begun("hmc"))
                chains.u, chains.factor = scouts.u, scouts.factor
                chains.moves += scouts.moves
                chains.evaluations += scouts.evaluations
                warmup = tune(chains)
            if not warmup.is_settled:
                self._check_integral(probe, warmup.seen)
            if not len(warmup.seen) or self._tails:
                break
            # An edge that was found from the start alone might cut off part of the support.
            kept = self._box or probe.confirmed(box, warmup.seen)
            if kept.sides == box.sides:
                self._tails = find_tails(probe, warmup.seen, box)
                if not (learns and len(self._tails.index)):
                    break
                if (kept := self._tails.stretched(box, warmup.seen)).sides == box.sides:
                    break
            box = kept
        self.correlation_time = warmup.correlation_time
        if self.method.tuned_as:
            chains.method, chains.own_steps, chains.step = self.method, None, chains.step * share
            chains.friction = self._friction or 1 / warmup.width
        return chains

    def _check_integral(self, probe: Probe, draws: np.ndarray) -> None:
        if len(draws) and (axis := probe.endless_axis(draws[-1])) is not None:
            raise ValueError(f"logp does not fall off along {self.layout.labels[axis]}: {IMPROPER}")

    def _check_values(self, values: np.ndarray) -> None:
        if not np.isfinite(values).all():
            chain = int(np.isfinite(values).argmin())
            raise ValueError(
                f"logp is not finite at {self._start_of(chain)}: it is {values[chain]}. "
                "Start inside the support, where the log-density is a finite number"
            )

    def _start_of(self, chain: int) -> str:
        where = f" of chain {chain}" if np.ptp(self._starts, axis=0).any() else ""
        return (
            f"the start x0{where}, {np.array2string(self._starts[chain].squeeze(), threshold=8, precision=6)}"
        )

    def _check_start(self, chains: Chains) -> None:
        """A start on a cusp, such as the origin for a function of |x|, has no gradient, and moves off it."""
        stretch = chains.advance(0)
        self._check_values(stretch.totals["logp"])
        self._first_logp = stretch.totals["logp"]
        if not chains.method.uses_gradient:
            return
        on_cusp = ~np.isfinite(stretch.records["last_slope"]).all(axis=1, keepdims=True)
        if on_cusp.any():
            chains.u = chains.u + on_cusp * 1e-7 * (1 + abs(chains.u)) * np.linspace(1, 2, self.layout.size)
            stretch = chains.advance(0)
            is_finite = np.isfinite(stretch.records["last_slope"].sum(axis=1) + stretch.totals["logp"])
            if not is_finite.all():
                raise ValueError(
                    f"the gradient of logp is not finite at or beside {self._start_of(int(is_finite.argmin()))}"
                )
        if self.options.grad:
            self._check_gradient(chains)

    def _check_gradient(self, chains: Chains) -> None:
        """Against differences, beside the start, since at a mode any multiple of the gradient is right."""
        point = self.reader.beside_start()[1]
        plain = replace(chains, u=point[None], box=Box.everywhere(len(point)), factor=None, tally=None)
        slope = plain.advance(0).records["last_slope"][0]
        axes = np.unique(np.linspace(0, len(point) - 1, 20, dtype=int))
        steps = np.where(point == 0, 1, abs(point))[axes, None] * np.array([1e-3, 1e-5, 1e-7])
        up, down = (self.probe(point, 0, axes[:, None], point[axes, None] + side * steps) for side in (1, -1))
        with np.errstate(invalid="ignore"):
            found, noise = (up - down) / (2 * steps), 1e-12 * abs(up) / steps
            is_wrong = (abs(found - slope[axes, None]) > 0.02 * abs(found) + noise)[:, :2].all(axis=1)
            is_wrong &= abs(found[:, 0] - found[:, 1]) < 0.01 * abs(found[:, 1])
        if is_wrong.any():
            k = is_wrong.argmax()
            warn(
                f"grad does not match logp: near x0 it gives {slope[axes[k]]:.4g} for {self.layout.labels[axes[k]]}, "
                f"where differences give {found[k, 1]:.4g}",
                AccuracyWarning,
            )

    def check_stability(self, chains: Chains, stretch: Stretch) -> None:
        """An unadjusted method has no accept test to hold it back."""
        fall = self._first_logp - stretch.totals["lowest"]
        lost = int((fall > 1e6 * (1 + abs(self._first_logp)) * math.sqrt(self.layout.size)).sum())
        if lost:
            raise DivergenceError(
                f"the energy ran away in {lost} of {len(fall)} chains: step={chains.step:g} is too large for "
                f"method={chains.method.name!r}. Take a smaller step, or leave it out to have it tuned",
                count=lost,
            )


@dataclass(frozen=True)
class Built:
    """A ``logp`` for other parts of the library, which have a graph already.

    ``build(arguments)`` gives a `Density`, and puts the values of its other symbols in the `Arguments`.
    """

    build: Callable[[Any], Density]


def _count(value: Any, name: str) -> int:
    return (
        0
        if not isinstance(value, bool) and np.ndim(value) == 0 and value == 0
        else positive_integer(value, name)
    )


def describe_bounds(box: Box, layout: Layout) -> dict[str, tuple[float, float]]:
    edges = zip(layout.labels, box.lower.tolist(), box.upper.tolist(), strict=True) if box.sides else ()
    return {
        label: (lower, upper) for label, lower, upper in edges if math.isfinite(lower) or math.isfinite(upper)
    }
