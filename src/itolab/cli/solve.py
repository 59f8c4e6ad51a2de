"""`itolab solve`."""

from typing import Annotated, Any

import typer
from typer import Option

from . import options
from .inputs import load_model, start_state
from .output import as_json


def solve(
    model: options.Model,
    param: options.Params = None,
    x0: options.Start = None,
    t0: options.StartTime = 0.0,
    moments: Annotated[
        bool, Option("--moments", help="Give the means, variances and covariances instead.")
    ] = False,
    latex: Annotated[bool, Option("--latex", help="Print the formulas as LaTeX.")] = False,
    json: options.Json = False,
) -> None:
    """Find a model's closed form. A parameter or a start that is left out stays a symbol.

    \b
    Example:
      itolab solve "dS = mu*S*dt + sigma*S*dW"
    """
    from .. import calculus

    if latex and json:
        raise ValueError(
            "--latex and --json are two forms of output: give one. The JSON holds the LaTeX too."
        )
    process, start = load_model(model, param or []), start_state(x0)
    result = (calculus.moments if moments else calculus.solve)(process, x0=start, t0=t0)
    if not json:
        typer.echo(result.latex() if latex else repr(result))
        return
    made = {"model": process.describe(), "params": process.params, "latex": result.latex()}
    typer.echo(as_json(made | (_moments(result) if moments else _solution(result))))


def _solution(solution: Any) -> dict[str, Any]:
    formulas = [str(solution[state]) for state in solution.states]
    return {
        "states": solution.states,
        "expression": formulas[0] if len(formulas) == 1 else formulas,
        "integrals": {x: [str(part) for part in pair] for x, pair in solution.integrals.items()},
        "conditions": [str(condition) for condition in solution.conditions],
        "method": solution.method,
    }


def _moments(moments: Any) -> dict[str, Any]:
    states = [str(x) for x in moments.functions]
    if moments.is_scalar:
        return {"states": states, "mean": str(moments.mean()), "var": str(moments.var())}
    return {
        "states": states,
        "mean": [str(x) for x in moments.mean()],
        "var": [str(x) for x in moments.var()],
        "cov": [[str(x) for x in row] for row in moments.cov().tolist()],
    }
