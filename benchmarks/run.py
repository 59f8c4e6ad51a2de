"""Time itolab beside its peers, each in a process of its own: `python benchmarks/run.py [workload ...]`."""

import importlib
import json
import sys
import time
from pathlib import Path

from harness import best_time, in_new_process

HERE = Path(__file__).parent


def time_contender(module, workload, contender):
    """Runs in the child process."""
    chosen = importlib.import_module(f"workloads.{module}").WORKLOADS[workload]
    try:
        run = chosen.contenders[contender]()
    except (ImportError, FileNotFoundError) as error:
        return {"skipped": str(error)}
    result = run()
    if chosen.measure == "own":
        return {"seconds": result[0], "summary": result[1]}
    if chosen.measure == "cold":
        return {"finished": time.time(), "summary": chosen.summary(result)}
    summary = chosen.summary(result)
    del result
    return {"seconds": best_time(run), "summary": summary}


def compare(module, name, workload):
    print(f"\n{name}: {workload.title}")
    ours = None
    for contender in workload.contenders:
        repeats = 3 if workload.measure == "cold" else 1
        runs = [in_new_process(__file__, module, name, contender) for _ in range(repeats)]
        runs = [{"seconds": run.get("cold", 0), **run} for run in runs]
        result = min(runs, key=lambda run: run["seconds"])
        if "skipped" in result:
            print(f"  {contender:<22} skipped: {result['skipped']}")
            continue
        ours = result["seconds"] if contender == "itolab" else ours
        ratio, goal = ours and result["seconds"] / ours, workload.goals.get(contender)
        verdict = f"goal {goal:.3g}x {'met' if ratio >= goal else 'MISSED'}" if goal else ""
        shown = f"{ratio:.3g}x" if ratio and contender != "itolab" else ""
        print(
            f"  {contender:<22}{result['seconds'] * 1e3:>11.3f} ms {shown:>8}  {verdict:<19}{result['summary']}",
            flush=True,
        )


def main(names):
    modules = sorted(path.stem for path in (HERE / "workloads").glob("*.py"))
    known = {
        name: (module, workload)
        for module in modules
        for name, workload in importlib.import_module(f"workloads.{module}").WORKLOADS.items()
    }
    if unknown := set(names) - {*known, *modules}:
        sys.exit(f"unknown workload {', '.join(unknown)}; choose from {', '.join([*modules, *known])}")
    print("Each ratio is that line's time over itolab's.")
    for name, (module, workload) in known.items():
        if not names or name in names or module in names:
            compare(module, name, workload)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        print(json.dumps(time_contender(*sys.argv[2:])))
    else:
        main(sys.argv[1:])
