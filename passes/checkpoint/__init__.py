"""Keeps a derivative's tape within a limit, by running the iterations of loops again during the reverse sweep.

`survey` finds what each loop reads and writes, and whether it can run twice unnoticed. Once the tape is planned,
`choice` picks loops, and `batches` has their iterations tape linked records. In the finished derivative `state` tells
the runtime of the memory that snapshots need, and `replay` cuts each chain of records into segments, which are taped
only when the reverse sweep arrives at them. `target` lists these steps.
"""
