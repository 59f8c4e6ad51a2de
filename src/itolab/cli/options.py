"""Arguments and options that mean the same in every command."""

from typing import Annotated, Literal

from typer import Argument, Option

Model = Annotated[
    str,
    Argument(
        metavar="MODEL",
        help="Equations or reactions in quotes, a UTF-8 file of them or of a matrix, or a name such as gbm.",
    ),
]
Params = Annotated[
    list[str] | None,
    Option("--param", "-p", metavar="NAME=VALUE", help="A parameter's value. Repeat it for each parameter."),
]
Start = Annotated[
    list[str] | None,
    Option("--x0", metavar="STATE", help="The start: a number, a vector 1,2,3 or named values S=100,V=0.04."),
]
StartTime = Annotated[float, Option("--t0", metavar="TIME", help="The start time.")]
EndTime = Annotated[float | None, Option("-T", metavar="TIME", help="The end time.  [default: 1]")]
Times = Annotated[str | None, Option("--times", metavar="T1,T2,...", help="Several times, instead of -T.")]
_ONE_SIDED = "Leave a level empty for none, as in 0, or ,1."
Reflect = Annotated[
    list[str] | None,
    Option("--reflect", metavar="LOWER,UPPER", help=f"Walls that push the state back. {_ONE_SIDED}"),
]
Absorb = Annotated[
    list[str] | None,
    Option("--absorb", metavar="LOWER,UPPER", help="Walls at which it stops, given likewise."),
]
Periodic = Annotated[list[str] | None, Option("--periodic", metavar="LOWER,UPPER", help="Ends that join.")]
Step = Annotated[
    float | None,
    Option("--dt", metavar="STEP", help="The largest step. Left out, it is chosen for accuracy."),
]
Method = Annotated[
    str | None,
    Option("--method", metavar="NAME", help="A scheme, such as euler or milstein. Left out, the best one."),
]
Seed = Annotated[
    int | None, Option("--seed", min=0, metavar="N", help="The seed. Left out, a new one is drawn and shown.")
]
Threads = Annotated[
    int | None, Option("--threads", min=1, metavar="N", help="Threads to use. Results do not depend on it.")
]
Scheduler = Annotated[
    str | None,
    Option("--scheduler", metavar="ADDRESS", help="Share the work among this Dask scheduler's workers."),
]
Device = Annotated[
    Literal["cpu", "cuda"], Option("--device", help="Run on the processor, or on an NVIDIA card.")
]
Dtype = Annotated[
    Literal["float64", "float32"], Option("--dtype", help="The precision of the stored values.")
]
MaxEvents = Annotated[
    int | None,
    Option("--max-events", min=1, metavar="N", help="The most jumps of one path.  [default: 10^8]"),
]
NoCheck = Annotated[bool, Option("--no-check", help="Carry on when paths blow up or the step is unstable.")]
Out = Annotated[str | None, Option("--out", metavar="FILE", help="Write the values to a .csv or .npz file.")]
Plot = Annotated[str | None, Option("--plot", metavar="FILE", help="Write a figure to a .png or .svg file.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON instead of a table.")]
