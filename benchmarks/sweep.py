"""Time every public function at three sizes: `python benchmarks/sweep.py [group or call ...]`.

Prints a Markdown table. The inputs are none of those that `run.py` compares.
"""

import importlib
import inspect
import json
import resource
import sys
import time
import warnings
from pathlib import Path

from harness import best_time, in_new_process

HERE = Path(__file__).parent
BUDGET = 0.2
LEEWAY = 1.6
"""How much faster than its job a time may grow, for caches and logarithms, before it is marked."""


def calls_of(group):
    return importlib.import_module(f"calls.{group}").CALLS


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def time_call(group, name, peer=None):
    """Runs in the child process."""
    warnings.simplefilter("ignore")
    call = calls_of(group)[name]
    make = call.peers[peer] if peer else call.make
    try:
        run = make(call.small)
    except (ImportError, FileNotFoundError) as error:
        return {"skipped": str(error)}
    run()
    times = {"finished": time.time(), "small": best_time(run, BUDGET)}
    times["large"] = best_time(make(call.large), BUDGET)
    if not peer:
        before = peak_megabytes()
        times["tenfold"] = best_time(make(10 * call.large), 0)
        times["memory"] = peak_megabytes() - before
    return times


def shown(seconds):
    return f"{seconds:.2g} s" if seconds >= 0.9995 else f"{float(f'{seconds * 1e3:.2g}'):g} ms"


def row(group, name, call):
    ours = in_new_process(__file__, group, name)
    if "skipped" in ours:
        return f"| `{name}` | skipped: {ours['skipped']} |"
    growth = ours["tenfold"] / ours["large"]
    mark = " **too steep**" * (growth > LEEWAY * 10**call.power)
    peers = {peer: in_new_process(__file__, group, name, peer) for peer in call.peers}
    ratios = "; ".join(
        f"{peer} " + ", ".join(f"{theirs[size] / ours[size]:.2g}" for size in ("cold", "small", "large"))
        for peer, theirs in peers.items()
        if "skipped" not in theirs
    )
    cells = [
        f"`{name}`",
        f"{call.small:,}; {call.large:,} {call.unit}",
        *(shown(ours[size]) for size in ("cold", "small", "large")),
        f"{growth:.2g} ({10**call.power:.3g}){mark}",
        f"{ours['memory']:.0f} MB",
        ratios,
    ]
    return f"| {' | '.join(cells)} |"


def public_functions():
    import itolab as il

    for module in (il, il.calculus, il.generative, il.inference, il.mcmc):
        prefix = module.__name__.removeprefix("itolab").lstrip(".")
        for name in module.__all__:
            if inspect.isfunction(getattr(module, name)):
                yield f"{prefix}.{name}".lstrip(".")


def main(names):
    groups = {path.stem: calls_of(path.stem) for path in sorted((HERE / "calls").glob("*.py"))}
    known = [*groups, *(name for calls in groups.values() for name in calls)]
    if unknown := set(names) - set(known):
        sys.exit(f"unknown call {', '.join(unknown)}; choose from {', '.join(known)}")
    print(
        "| call | small; large | cold | small | large | at 10x (the job's) | more memory | peer: cold, small, large |"
    )
    print("|---" * 8 + "|")
    for group, calls in groups.items():
        for name, call in calls.items():
            if not names or name in names or group in names:
                print(row(group, name, call), flush=True)
    covered = {name for calls in groups.values() for call in calls.values() for name in call.covers.split()}
    if not names and (missing := set(public_functions()) - covered):
        sys.exit(f"no call covers {', '.join(sorted(missing))}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        print(json.dumps(time_call(*sys.argv[2:])))
    else:
        main(sys.argv[1:])
