"""From what was typed to models, parameters and states."""

import json
import math
import os
import re
import reprlib
from collections.abc import Callable, Iterable
from typing import Any

import itolab as il

from ..core.errors import did_you_mean

_LONGEST_FILE = 1_000_000  # characters; far more than the parser accepts
WORDS = ("ends", "rate")  # parameters of the catalogue that may be text
GAUSSIAN: dict[str, Callable[[], Any]] = {
    "fgn": lambda: il.FractionalGaussianNoise(0.5),
    "matern32": lambda: il.GaussianProcess(il.kernels.Matern32()),
    "matern52": lambda: il.GaussianProcess(il.kernels.Matern52()),
    "squared-exponential": lambda: il.GaussianProcess(il.kernels.SquaredExponential()),
}
_COMMA_BEFORE_NAME = re.compile(r",(?=[^,=]*=)")


def load_model(model: str, assignments: Iterable[str]) -> Any:
    """The model that a catalogue name, a file, equations or reactions stand for, with its parameters."""
    from ..markov.chains import read_chain
    from ..markov.reactions import ARROW

    if model.lower() in il.models.JUMP_CATALOGUE:
        return il.models.JUMP_CATALOGUE[model.lower()](**named_values(assignments, "--param", WORDS))
    params, catalogue = (
        named_values(assignments, "--param"),
        {**il.models.CATALOGUE, **il.models.FRACTIONAL_CATALOGUE},
    )
    names = [*catalogue, *il.models.JUMP_CATALOGUE, *GAUSSIAN]
    if model.lower() in GAUSSIAN:
        return GAUSSIAN[model.lower()]().with_params(params)
    if model.lower() in catalogue:
        return catalogue[model.lower()](**params)
    is_file = os.path.exists(model)
    text = _read_start(model) if is_file else model
    statements = re.sub("#.*", "", text)
    has_arrow = ARROW.search(statements)
    if is_file and not ("=" in statements or (has_arrow and ("@" in statements or "," not in statements))):
        if params:
            raise ValueError(f"{model!r} is read as a matrix, which has no parameters: leave out --param.")
        return read_chain(model)
    if len(text) > _LONGEST_FILE:
        raise ValueError(f"{model[:80]!r} is too long to be a file of equations.")
    if has_arrow or "=" in text:
        return (il.ReactionNetwork if has_arrow else il.SDE).parse(text, **params)
    raise ValueError(
        f'{model!r} is not a file, a catalogue name or an equation such as "dX = -X*dt + dW".'
        + (did_you_mean(model, names) or f" The catalogue has {', '.join(names)}.")
    )


def _read_start(path: str) -> str:
    try:
        with open(path, encoding="utf-8-sig") as file:
            return file.read(_LONGEST_FILE + 1)
    except UnicodeDecodeError:
        raise ValueError(f"{path!r} is not UTF-8 text: save it again with that encoding.") from None


def with_walls(
    process: Any, reflect: list[str] | None, absorb: list[str] | None, periodic: list[str] | None
) -> Any:
    given = {"Reflect": reflect, "Absorb": absorb, "Periodic": periodic}
    walls = [
        getattr(il, kind)(*_levels(text, f"--{kind.lower()}"))
        for kind, texts in given.items()
        for text in texts or ()
    ]
    if walls and process.kind != "sde":
        raise ValueError(
            "--reflect, --absorb and --periodic are for equations with Brownian noise: leave them out."
        )
    return process.replace(boundary=walls) if walls else process


def _levels(text: str, option: str) -> list[float | None]:
    parts = text.split(",")
    if len(parts) != 2:
        raise ValueError(f"{option} takes a lower and an upper level, such as 0,1 or 0, or ,1; got {text!r}.")
    return [_number(part, option) if part.strip() else None for part in parts]


def wanted_times(end: float | None, times: str | None) -> Any:
    if times is not None and end is not None:
        raise ValueError("--times and -T both set the times: give one of them.")
    return numbers(times, "--times") if times is not None else 1.0 if end is None else end


def start_state(given: list[str] | None, process: Any = None) -> Any:
    """The value of --x0: a number, a vector or values by name; for a chain, a label or their probabilities."""
    if not given:
        return None
    if getattr(process, "kind", None) in ("chain", "ctmc"):
        labels = {str(label): label for label in process.states.tolist()}
        if len(given) == 1 and (given[0] in labels or "=" not in given[0]):
            return labels.get(given[0], given[0])
        return {labels.get(name, name): p for name, p in named_values(given, "--x0").items()}
    if any("=" in text for text in given):
        return named_values(given, "--x0")
    values = [value for text in given for value in numbers(text, "--x0")]
    return values[0] if len(values) == 1 else values


def named_values(given: Iterable[str], option: str, words: Iterable[str] = ()) -> dict[str, Any]:
    """Pairs such as ``a=1``, repeated or parted by commas. A value is a number or an array in brackets.

    The names in ``words`` may have any text as their value.
    """
    values: dict[str, Any] = {}
    for text in given:
        for pair in _COMMA_BEFORE_NAME.split(text):
            name, equals, value = (part.strip() for part in pair.partition("="))
            if not (name and equals):
                raise ValueError(f"{option} takes name=value here, got {reprlib.repr(pair)}.")
            if name in values:
                raise ValueError(f"{option} gives {name} twice.")
            read = _array if value.startswith("[") else _number
            is_word = name in words and not re.fullmatch(r"[-+.\deE]+", value)
            values[name] = value if is_word else read(value, f"{option} {name}")
    return values


def numbers(text: str, option: str) -> list[float]:
    """Numbers parted by commas, with or without brackets around them."""
    text = text.strip()
    inside = text[1:-1] if text.startswith("[") and text.endswith("]") else text
    return [_number(part, option) for part in inside.split(",")]


def _number(text: str, option: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        hint = " Decimals take a point, and vectors brackets: [1,2]." if "," in text else ""
        raise ValueError(
            f"{option} needs a finite number such as 0.5 or 1e-3, got {reprlib.repr(text)}.{hint}"
        )
    return value


def _array(text: str, option: str) -> Any:
    import numpy as np

    try:
        values = np.array(json.loads(text, parse_int=float))
        if values.dtype == np.float64 and values.size and np.isfinite(values).all():
            return values
    except (ValueError, RecursionError):
        pass
    raise ValueError(f"{option} needs an array such as [1,0.5] or [[1,0],[0,1]], got {reprlib.repr(text)}.")
