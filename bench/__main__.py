"""Time irad's gradients beside Enzyme's and JAX's: one process, one core, interleaved, best CPU time.

Every tool reuses freed memory, which favours the peers: their tapes cause no page faults.
irad's compile time is its first gradient call, with the function already compiled.
"""

import argparse

from .one_core import use_one_core


def main() -> None:
    use_one_core()
    # Imported late, so that the threads which libraries start inherit the one core.
    from . import peers
    from .catalogue import WORKLOADS
    from .measure import measure, warm_up
    from .report import Table

    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"any of {', '.join(WORKLOADS)}; default: all")
    parser.add_argument("--chart", metavar="FILE", help="draw the comparison with the peers there; needs matplotlib")
    options = parser.parse_args()
    names = list(dict.fromkeys(options.workloads or WORKLOADS))
    if unknown := [name for name in names if name not in WORKLOADS]:
        parser.error(f"unknown workload {', '.join(unknown)}; choose from {', '.join(WORKLOADS)}")

    installed = peers.installed()
    warm_up()
    table = Table(names, [variant for peer in installed for variant in peer.variants])
    for name in names:
        table.add(name, measure(name, WORKLOADS[name], installed))
    table.summarise()
    if options.chart:
        from .chart import draw

        draw(dict(zip(names, table.rows, strict=True)), options.chart)


if __name__ == "__main__":
    main()
