"""A fit as JSON: its model, data and estimates, which are enough to go on from without fitting again."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from itolab.inference.likelihood import Optimum, Study
from itolab.inference.result import Fit
from itolab.inference.sample import Sample
from itolab.inference.studies import likelihood_of
from itolab.inference.times import Calendar
from itolab.io.files import FilePath, check_output, whole_file
from itolab.io.provenance import FORMAT_VERSION, plain
from itolab.sde.jumps import Jumps
from itolab.sde.model import SDE
from itolab.sde.parameters import Range

_FORMAT = "itolab fit"


class _Unwritable(Exception):
    """Part of the model is code, which a file of data cannot hold."""


def attributes(fit: Fit) -> dict[str, Any]:
    """What a reader of the result wants, by the names of its attributes."""
    names = ("params", "stderr", "loglik", "loglik_error", "aic", "bic", "method", "observations", "free")
    found = {name: getattr(fit, name) for name in (*names, "on_bound", "unidentified", "warnings")}
    return {"model": fit.model.describe()} | found


def _data(value: Any) -> Any:
    """Numbers, text, containers of them and SciPy's named laws, as JSON."""
    if name := getattr(family := getattr(value, "dist", None), "name", None):
        import scipy.stats

        if type(getattr(scipy.stats, name, None)) is type(family):
            return {"scipy.stats": name, "args": _data(value.args), "kwds": _data(value.kwds)}
    if isinstance(value, Mapping):
        return {str(key): _data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_data(item) for item in value]
    if value is None or isinstance(value, int | float | str | np.ndarray | np.generic):
        return plain(value)
    raise _Unwritable


def _value(data: Any) -> Any:
    if isinstance(data, list):
        return [_value(item) for item in data]
    if not isinstance(data, dict):
        return data
    if "scipy.stats" not in data:
        return {key: _value(item) for key, item in data.items()}
    import scipy.stats

    family = getattr(scipy.stats, data["scipy.stats"])
    if not isinstance(family, scipy.stats.rv_continuous | scipy.stats.rv_discrete):
        raise ValueError(f"{data['scipy.stats']!r} is no distribution")
    return family(*data["args"], **data["kwds"])


def _kernel_data(kernel: Any) -> Any:
    if len(kernel.terms) > 1:
        return {"type": type(kernel).__name__, "parts": [_kernel_data(part) for part in kernel.parts]}
    if not kernel.is_trusted or _kernel_types().get(type(kernel).__name__) is not type(kernel):
        raise _Unwritable
    return {"type": type(kernel).__name__, "params": kernel.params}


def _kernel_types() -> dict[str, Any]:
    from itolab.fractional import motion
    from itolab.gaussian import kernel, kernels

    found = {name: item for module in (kernel, kernels, motion) for name, item in vars(module).items()}
    return {
        name: item
        for name, item in found.items()
        if isinstance(item, type) and issubclass(item, kernel.Kernel)
    }


def _kernel(data: Any) -> Any:
    if "parts" in data:
        left, right = map(_kernel, data["parts"])
        return left + right if data["type"] == "Sum" else left * right
    return _kernel_types()[data["type"]](**data["params"])


def _model_data(model: Any) -> dict[str, Any]:
    if model.kind in ("chain", "ctmc"):
        from itolab.inference.chains import dense

        return {"matrix": _data(dense(model)), "states": _data(model.labels), "name": model.name}
    if model.kind == "network":
        return _data({name: getattr(model, name) for name in ("text", "params", "ranges", "x0", "name")})
    if model.kind != "sde":
        return {"kernel": _kernel_data(model.kernel), "mean": _data(model.level)}
    if model.text is None:
        raise _Unwritable
    jumps = [[source.rate, source.size, source.effect] for source in model.jumps]
    names = ("text", "params", "ranges", "corr", "calculus", "domain", "x0", "name")
    return _data({name: getattr(model, name) for name in names} | {"jumps": jumps})


def _model(kind: str, data: Any) -> Any:
    if kind in ("chain", "ctmc"):
        from itolab.markov.chains import CTMC, MarkovChain

        return (MarkovChain if kind == "chain" else CTMC)(data["matrix"], data["states"], name=data["name"])
    if kind not in ("sde", "network"):
        from itolab.gaussian.process import GaussianProcess

        return GaussianProcess(_kernel(data["kernel"]), data["mean"])
    options = _value(data)
    options["ranges"] = {
        name: Range(-np.inf if lower is None else lower, np.inf if upper is None else upper, bool(is_open))
        for name, (lower, upper, is_open) in options["ranges"].items()
    }
    if kind == "network":
        from itolab.markov.network import ReactionNetwork

        return ReactionNetwork(**options)
    options["jumps"] = [Jumps(*source) for source in options["jumps"]]
    if isinstance(options["domain"], list) and isinstance(options["domain"][0], list):
        options["domain"] = list(map(tuple, options["domain"]))
    return SDE.parse(options.pop("text")).replace(**options)


def _if_writable(write: Any, value: Any) -> Any:
    try:
        return write(value)
    except _Unwritable:
        return None


def save(fit: Fit, path: FilePath) -> None:
    check_output(path, [".json"])
    study, sample = fit.likelihood.study, fit.likelihood.sample
    data = {field.name: getattr(sample, field.name) for field in dataclasses.fields(sample)}
    data["calendar"] = sample.calendar and {
        "t": sample.calendar.t,
        "dates": np.datetime_as_string(sample.calendar.dates),
    }
    options = _if_writable(_data, {name: value for name, value in study.options.items() if name != "threads"})
    prior = fit.prior and _if_writable(_data, fit.prior.laws)
    if options is None:
        raise ValueError(
            "x0 is a law that JSON cannot hold; give a state or one of scipy.stats' named laws, or pickle the fit"
        )
    content = {
        "format": _FORMAT,
        "format_version": FORMAT_VERSION,
        "itolab_version": version("itolab"),
        **attributes(fit),
        "kind": study.model.kind,
        "definition": _if_writable(_model_data, study.model),
        "fixed": study.fixed,
        "options": options,
        "has_prior": fit.prior is not None,
        "prior": prior,
        "optimum": dataclasses.asdict(fit.optimum),
        "sizes": fit.sizes,
        "data": data,
    }
    with whole_file(path) as file:
        file.write(json.dumps(plain(content), allow_nan=False).encode())


def load(path: FilePath, *, model: Any = None, prior: Any = None) -> Fit:
    """The fit that `Fit.save` wrote. Nothing in the file is run as code.

    Parameters
    ----------
    model, prior : the same again, if they held Python functions, which JSON cannot.
    """
    try:
        content = json.loads(Path(path).expanduser().read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError):
        content = None
    if not isinstance(content, dict) or content.get("format") != _FORMAT:
        raise ValueError(f"{path} is not a saved fit; it should be the JSON that .save() or --save wrote")
    if content.get("format_version") != FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {content.get('format_version')}, and this itolab reads version "
            f"{FORMAT_VERSION}; upgrade it"
        )
    for name, given, is_missing in (
        ("model", model, not content.get("definition")),
        ("prior", prior, content.get("has_prior") and not content.get("prior")),
    ):
        if given is None and is_missing:
            raise ValueError(
                f"the {name} in {path} was Python code, which JSON cannot hold; give it again as {name}="
            )
    try:
        return _restored(content, model, prior)
    except (KeyError, IndexError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is damaged: {type(error).__name__} {error}") from None


def _restored(content: dict[str, Any], model: Any, prior: Any) -> Fit:
    data, calendar = content["data"], content["data"]["calendar"]
    data |= {name: np.array(data[name], float) for name in ("t", "x", "noise") if data[name] is not None}
    data |= {name: np.array(data[name], np.int64) for name in ("edges", "places")}
    data["columns"] = data["columns"] and tuple(data["columns"])
    data["calendar"] = calendar and Calendar(
        np.array(calendar["t"]), np.array(calendar["dates"], "datetime64[us]")
    )
    if model is None:
        model = _model(content["kind"], content["definition"])
    elif content["fixed"] and model.kind not in ("chain", "ctmc"):
        model = model.with_params(
            {
                name: content["params"][name]
                for name in content["fixed"]
                if not callable(model.params.get(name))
            }
        )
    likelihood = likelihood_of(
        Study(model, Sample(**data), tuple(content["fixed"]), _value(content["options"]))
    )
    if list(likelihood.unknowns.labels) != content["free"]:
        raise ValueError(
            f"the saved fit is of {', '.join(content['free'])}, but this model has "
            f"{', '.join(likelihood.unknowns.labels)}"
        )
    saved = content["optimum"]
    point, covariance = (
        np.array(saved["point"], float),
        np.nan_to_num(np.array(saved["covariance"], float), nan=np.inf, posinf=np.inf),
    )
    optimum = Optimum(
        point,
        saved["value"],
        covariance,
        tuple(saved["on_bound"]),
        tuple(saved["unidentified"]),
        saved["error"] or 0.0,
        bool(saved.get("is_widened")),
    )
    with np.errstate(all="ignore"):
        likelihood.adapt(point)
        if not likelihood.is_simulated and not abs(likelihood.values(point[None])[0] - optimum.value) < 1e-2:
            raise ValueError(
                "the model and the data do not give the saved log-likelihood, so one of them has changed"
            )
    if prior is not None or content["prior"]:
        from itolab.inference.bayes import Prior

        prior = Prior(prior or _value(content["prior"]), likelihood)
    return Fit(likelihood, optimum, np.array(content["sizes"], float), prior)
