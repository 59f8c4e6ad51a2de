"""Which solver serves each verb for each kind of process. A solver's module loads when it is first used."""

import functools
import inspect
import pkgutil
from collections.abc import Callable, Collection
from typing import Any

from itolab.core.process import Process
from itolab.sde.start import is_distribution

SOLVERS: dict[str, dict[str, str]] = {
    "sde": {
        "simulate": "itolab.sde.simulation:simulate_sde",
        "expect": "itolab.montecarlo.expectation:expect_sde",
        "density": "itolab.kolmogorov.forward:density_of_sde",
        "stationary": "itolab.kolmogorov.stationary:stationary_of_sde",
        "first_passage": "itolab.kolmogorov.passage:first_passage_of_sde",
        "reverse": "itolab.generative.reversal:reverse_sde",
        "probability_flow": "itolab.generative.reversal:flow_of_sde",
        "backward": "itolab.kolmogorov.backward:backward_of_sde",
        "condition": "itolab.gaussian.conditioning:condition_sde",
        "karhunen_loeve": "itolab.gaussian.expansion:expand_sde",
        "loglik": "itolab.inference.solvers:loglik_sde",
        "fit": "itolab.inference.solvers:fit_sde",
    },
    "fractional": {
        "simulate": "itolab.fractional.simulation:simulate_fractional",
        "expect": "itolab.montecarlo.fractional_source:expect_fractional",
        "density": "itolab.kolmogorov.fractional:density_of_fractional",
        "stationary": "itolab.kolmogorov.fractional:stationary_of_fractional",
    },
    "gaussian": {
        "simulate": "itolab.gaussian.simulation:simulate_moments",
        "density": "itolab.gaussian.marginals:density_of_moments",
        "stationary": "itolab.gaussian.marginals:stationary_of_moments",
        "condition": "itolab.gaussian.conditioning:condition_gaussian",
        "loglik": "itolab.inference.solvers:loglik_gaussian",
        "fit": "itolab.inference.solvers:fit_gaussian",
        "karhunen_loeve": "itolab.gaussian.expansion:expand",
    },
    "random function": {
        "simulate": "itolab.gaussian.simulation:simulate_moments",
        "density": "itolab.kolmogorov.random_functions:density_of_random_function",
        "condition": "itolab.gaussian.random_function:condition_random_function",
        "karhunen_loeve": "itolab.gaussian.expansion:expand",
    },
    **{
        kind: {
            "simulate": "itolab.markov.simulation:simulate_chain",
            "expect": "itolab.montecarlo.jump_source:expect_jumping",
            "density": "itolab.markov.evolution:density_of_chain",
            "stationary": "itolab.markov.equilibrium:stationary_of_chain",
            "first_passage": "itolab.markov.passage:passage_of_chain",
            "reverse": "itolab.markov.equilibrium:reversed_chain",
            "loglik": "itolab.inference.chains:loglik_chain",
            "fit": "itolab.inference.chains:fit_chain",
        }
        for kind in ("chain", "ctmc")
    },
    "network": {
        "simulate": "itolab.markov.reacting:simulate_network",
        "expect": "itolab.montecarlo.jump_source:expect_jumping",
        "density": "itolab.markov.master:density_of_network",
        "stationary": "itolab.markov.master:stationary_of_network",
        "first_passage": "itolab.markov.network_passage:passage_of_network",
        "loglik": "itolab.inference.networks:loglik_network",
        "fit": "itolab.inference.networks:fit_network",
        "reverse": "itolab.markov.network_chains:reversed_network",
    },
    "poisson": {
        "simulate": "itolab.markov.arrivals:simulate_counting",
        "expect": "itolab.montecarlo.jump_source:expect_jumping",
        "density": "itolab.markov.arrivals:density_of_poisson",
        "first_passage": "itolab.markov.arrivals:passage_of_poisson",
    },
    "hawkes": {
        "simulate": "itolab.markov.arrivals:simulate_counting",
        "expect": "itolab.montecarlo.jump_source:expect_jumping",
    },
}
"""By the process's kind, then by the verb."""

for _verbs in SOLVERS.values():
    if "simulate" in _verbs:
        _verbs.setdefault("expect", "itolab.montecarlo.expectation:expect_simulated")
# Particles are averaged over time, by their result.
SOLVERS["particles"] = {"simulate": "itolab.particles.simulation:simulate_particles"}

_VARIANTS = {"batch": "itolab.sde.batch.simulation:simulate_batch"}

# A verb passes these unasked, so a solver with no use for one need not name it.
_OFFERED = ("seed", "threads", "place", "report", "simulate")

_BY_PATH = (
    *("simulate_sde", "simulate_chain", "simulate_network", "simulate_counting"),
    *("simulate_fractional", "simulate_moments"),
)
HONOURED: dict[str, Collection[str]] = {
    "executor": (
        *_BY_PATH,
        *("expect_sde", "expect_jumping", "expect_law", "expect_fractional", "expect_simulated"),
    ),
    "store": _BY_PATH,
    "device": (
        *("simulate_sde", "simulate_chain", "simulate_network", "simulate_counting"),
        *("expect_sde", "expect_jumping", "expect_law"),
    ),
}
"""The solvers that honour each option of a `Placement`. Any other refuses it."""


def serve(verb: str, process: Any, *args: Any, variant: Any = None, **options: Any) -> Any:
    """Call the verb's solver with the options that are not None, refusing any that it does not take.

    ``params`` go into the process, unless the solver has a use of its own for them.
    """
    solver, accepted = _load(_VARIANTS[variant] if variant else _solver_name(verb, process))
    given = {name: value for name, value in options.items() if value is not None}
    for name in given["place"].asked if "place" in given else ():
        if solver.__name__ not in HONOURED[name]:
            is_fractional = solver.__name__.endswith("_fractional")
            what = "fractional noise" if is_fractional else f"a {type(process).__name__}"
            raise ValueError(f"il.{verb} cannot honour {name}= with {what}; leave it out")
    if "params" in given.keys() - accepted and hasattr(process, "with_params"):
        process = process.with_params(given.pop("params"))
    for name in given.keys() - accepted:
        if name not in _OFFERED:
            raise ValueError(
                f"il.{verb} has no use for {name}= with a {type(process).__name__}"
                f"{' on JAX or PyTorch arrays' * bool(variant)}; leave it out"
            )
        del given[name]
    return solver(process, *args, **given)


def _solver_name(verb: str, process: Any) -> str:
    if not isinstance(process, Process):
        if verb == "expect" and is_distribution(process):
            return "itolab.montecarlo.expectation:expect_law"
        hint = "; for text, use il.SDE.parse(text)" if isinstance(process, str) else ""
        hint += "; for particles, use il.models.Langevin(system)" * hasattr(process, "forces")
        raise TypeError(
            f"process must be a model such as il.SDE(drift, diffusion), got a {type(process).__name__}{hint}"
        )
    verbs = SOLVERS[process.kind]
    if verb not in verbs:
        what = "model with fractional noise" if process.kind == "fractional" else type(process).__name__
        raise TypeError(
            f"il.{verb} does not apply to a {what}; these do: {', '.join(f'il.{name}' for name in verbs)}"
        )
    return verbs[verb]


@functools.cache
def _load(name: str) -> tuple[Callable[..., Any], Collection[str]]:
    solver = pkgutil.resolve_name(name)
    return solver, frozenset(inspect.signature(solver).parameters)
