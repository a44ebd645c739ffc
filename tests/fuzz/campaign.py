"""Checks generated programs by the thousand. From the folder `tests`:

python -m fuzz.campaign run SEED COUNT LOG    adds a line per program to LOG, and goes on after a crash
python -m fuzz.campaign report LOG...         counts the outcomes, and names the programs that failed
python -m fuzz.campaign show SEED/NUMBER      prints one program, shrunk if it fails

With a SEED that starts with `hazards`, every program is built around one of `hazards.HAZARDS`. With one that
starts with `solvers`, every program has a solver loop or a special case, and is checked against its equation.
"""

import argparse
import gc
import importlib.util
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from random import Random

import irad

from . import solvers
from .check import check, run_references
from .generator import choose, choose_hazard, generate
from .program import Unsuitable
from .shrink import shrunk_report

PER_PROCESS = 1250  # Numba keeps all that it compiles
OUTCOMES = ((Unsuitable, "set aside"), (irad.IradError, "refused"), (AssertionError, "wrong"))


def _chooser(name):
    return choose_hazard if name.startswith("hazards") else choose


def named(name):
    rng = Random(name)
    choices = _chooser(name)(rng)
    return generate(rng, **choices), choices


def is_kernel(name):
    return (
        not name.startswith(("hazards", "solvers"))
        and name.endswith("99")
        and importlib.util.find_spec("numba_cuda") is not None
    )


def check_in_emulator(name):
    from .kernels import check_kernel

    with irad.cuda.emulator():
        check_kernel(name)


def examine(name, folder):
    start, outcome, detail, uses = time.process_time(), "right", "", ["cuda"] * is_kernel(name)
    try:
        if is_kernel(name):
            check_in_emulator(name)
        elif name.startswith("solvers"):
            solver = solvers.generate(Random(name))
            uses = [solver.mode]
            uses += ["a due refusal"] if solvers.check_solver(solver, folder) else []
        else:
            program, choices = named(name)
            uses = [choices["entry"], *sorted(choices["features"]), *["a rival"] * bool(program.rival)]
            check(program, run_references(program, folder))
    except Exception as error:
        outcome = next((word for kind, word in OUTCOMES if isinstance(error, kind)), "crashed")
        detail = f"{type(error).__name__}: {error}".partition("\n")[0]
    return {"name": name, "outcome": outcome, "detail": detail, "uses": uses, "seconds": time.process_time() - start}


def _records(log):
    return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []


def _append(log, record):
    with log.open("a") as file:
        print(json.dumps(record), file=file)


def _names(seed, count):
    """Those that need the same parts of Numba's library come together, so that few processes have to compile them."""

    def needs(name):
        features = _chooser(name)(Random(name))["features"]
        return [part in features for part in ("linalg", "arrays", "prange", "rules", "containers")], is_kernel(name)

    return sorted((f"{seed}/{number}" for number in range(count)), key=needs, reverse=True)


def work(seed, count, log):
    gc.disable()
    with tempfile.TemporaryDirectory() as folder:
        for name in _names(seed, count)[len(_records(log)) :][:PER_PROCESS]:
            _append(log, examine(name, folder))
            gc.collect()
            gc.freeze()  # or collections would grow ever longer


def run(seed, count, log):
    while len(_records(log)) < count:
        status = subprocess.run([sys.executable, "-m", __spec__.name, "work", seed, str(count), log]).returncode
        if status and len(_records(log)) < count:
            record = {"outcome": "crashed", "detail": f"exit status {status}", "uses": [], "seconds": 0}
            _append(log, {"name": _names(seed, count)[len(_records(log))], **record})
    report([log])


def report(logs):
    records = [record for log in logs for record in _records(log)]
    for record in records:
        if record["outcome"] not in ("right", "set aside"):
            print(record["name"], record["outcome"], *record["uses"], "|", record["detail"])
    print(dict(Counter(record["outcome"] for record in records)), f"in {sum(r['seconds'] for r in records):.0f} s")
    print("right, by use:", dict(Counter(use for r in records if r["outcome"] == "right" for use in r["uses"])))
    print("set aside:", dict(Counter(r["detail"] for r in records if r["outcome"] == "set aside")))


def show(name):
    if is_kernel(name):
        check_in_emulator(name)
        return
    if name.startswith("solvers"):
        print(solvers.generate(Random(name)))
        return
    program = named(name)[0]
    print(program, flush=True)
    with tempfile.TemporaryDirectory() as folder:
        references = run_references(program, folder)
        try:
            check(program, references)
        except Exception as error:
            print(shrunk_report(program, error, folder))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    for command in (run, work, report, show):
        options = commands.add_parser(command.__name__)
        options.set_defaults(command=command)
        if command is report:
            options.add_argument("logs", type=Path, nargs="+")
        elif command is show:
            options.add_argument("name")
        else:
            for name, kind in (("seed", str), ("count", int), ("log", Path)):
                options.add_argument(name, type=kind)
    given = vars(parser.parse_args())
    given.pop("command")(**given)
