"""Runs the loops of a derivative on threads, where the source asks for it.

`marks` tags those loops ahead of differentiation, which treats them as any other and hands the tag on to their mirrors.
`outline` then makes each a kernel over a block of its iterations. Nothing is taken on trust: before a launch, an
inspector (`footprints`, `inspector`) works out which addresses each block will touch, and `runtime` chooses a way to
run the blocks without races, if need be on one thread. `nesting` hands the tags on to an outer derivative.
"""
