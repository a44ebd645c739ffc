"""What `to_jax` returns, and the one primitive behind it, which runs any `Flat` function."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import PartitionSpec

from .arguments import NUMBERS
from .flat import Flat, Shape
from .operation import Operation
from .xla_handler import handler_for

Shapes = tuple[Shape, ...] | None

_call = Primitive("irad_call")
_call.multiple_results = True


class JaxOperation(Operation):
    transform = "to_jax"
    leaf_kinds = (jax.Array, *NUMBERS)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return self._as_now(JaxOperation._run, self._positional(args, keywords))

    def _keeps(self, dtype: Any) -> bool:
        return bool(jax.dtypes.canonicalize_dtype(dtype) == dtype)

    def _run(self, given: Sequence[Any]) -> Any:
        skeleton, leaves = self._split(given)
        arrays = _placed_alike(list(map(jnp.asarray, leaves)))
        kinds = [(array.dtype, array.ndim) for array in arrays]
        result_dtype = np.dtype if jax.config.jax_enable_x64 else jax.dtypes.canonicalize_dtype
        plan = self._plan(skeleton, kinds, result_dtype, given)
        return plan.rebuild(_call.bind(*arrays, flat=plan.flat, shapes=self._shapes(plan, given, leaves)))


def _placed_alike(arrays: list[Any]) -> list[Any]:
    """Whole on each device, and varying along the same axes of a `shard_map`.

    JAX transposes these casts, which is what sums the cotangents of an argument that the devices have in common.
    """
    models = list(map(jax.typeof, arrays))
    if all(model.sharding.mesh.empty for model in models):
        return arrays
    varying, placed = frozenset().union(*(model.manual_axis_type.varying for model in models)), []
    for array, model in zip(arrays, models, strict=True):
        whole = jax.sharding.reshard(array, _replicated(model)) if any(model.sharding.spec) else array
        missing = tuple(axis for axis in varying if axis not in model.manual_axis_type.varying)
        placed.append(jax.lax.pcast(whole, missing, to="varying") if missing else whole)
    return placed


def _replicated(model: Any) -> Any:
    return model.sharding.update(spec=PartitionSpec())


@_call.def_impl
def _run(*arrays: Any, flat: Flat, shapes: Shapes) -> list[Any]:
    return [jnp.asarray(result) for result in flat.run([np.array(array, order="C") for array in arrays], shapes)]


@_call.def_abstract_eval
def _describe(*arrays: Any, flat: Flat, shapes: Shapes) -> list[Any]:
    if shapes is None:
        raise flat.unknown_shapes()
    meshed = [array for array in arrays if not array.sharding.mesh.empty]
    place = {"sharding": _replicated(meshed[0]), "manual_axis_type": meshed[0].manual_axis_type} if meshed else {}
    return [jax.core.ShapedArray(shape, dtype, **place) for shape, dtype in zip(shapes, flat.dtypes, strict=True)]


@cache
def _target(flat: Flat) -> str:
    """XLA holds on to a target for good, and so does this cache to its code."""
    name = f"irad_{id(flat)}"
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler_for(flat)), platform="cpu")
    return name


def _call_back(*arrays: Any, flat: Flat, shapes: Any) -> Any:
    def run(*given: Any) -> Any:
        return list(flat.run([np.array(array, order="C") for array in given], shapes))

    return jax.pure_callback(run, list(map(jax.ShapeDtypeStruct, shapes, flat.dtypes)), *arrays)


def _lower(context: Any, *operands: Any, flat: Flat, shapes: Shapes) -> Any:
    """XLA merges equal calls that have no side effect, and moves them out of loops. But it cannot partition others."""
    if not flat.is_compiled:
        return mlir.lower_fun(partial(_call_back, flat=flat, shapes=shapes))(context, *operands)
    is_partitioned = getattr(context.module_context.axis_context, "num_devices", 1) > 1
    if is_partitioned and flat.hazards.draws_unseeded:
        problem = f"{flat.origin.__name__} draws random numbers, so each device would get other results"
        raise flat.refusal(problem, "Draw them outside and pass them in, or call it inside jax.shard_map.")
    has_side_effect = flat.hazards.has_effects and not is_partitioned
    return jax.ffi.ffi_lowering(_target(flat), has_side_effect=has_side_effect)(context, *operands)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, flat: Flat, shapes: Shapes) -> tuple[Any, Any]:
    count, shapes, flat = len(flat.outputs), flat.witnessed_shapes(shapes), flat.witnessed
    results = _call.bind(*primals, flat=flat, shapes=shapes)
    wrt = tuple(n for n, each in enumerate(tangents) if type(each) is not ad.Zero and each.dtype != jax.dtypes.float0)
    found = [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results]
    if wrt and flat.float_outputs:
        known = tuple(results[n].shape for n in flat.float_outputs)
        witnesses = [jax.lax.stop_gradient(results[n]) for n in flat.witnesses]
        slopes = _call.bind(*primals, *witnesses, *(tangents[n] for n in wrt), flat=flat.tangent(wrt), shapes=known)
        for n, slope in zip(flat.float_outputs, slopes, strict=True):
            found[n] = slope
    return results[:count], found[:count]


def _transpose(cotangents: Sequence[Any], *arrays: Any, flat: Flat, shapes: Shapes) -> list[Any]:
    """JAX's cotangents are the conjugates of irad's."""
    original, directions = flat.linearizes or (flat, ())
    primals = arrays[: len(original.inputs) + len(original.witnesses)]
    if any(map(ad.is_undefined_primal, primals)):
        problem = "only a derivative of this function is known to be linear, so JAX cannot transpose it"
        raise flat.refusal(problem, "Use jax.vjp in place of jax.linear_transpose.")
    unknown = {n: directions[n - len(primals)] for n, array in enumerate(arrays) if ad.is_undefined_primal(array)}
    seeds = {n: each for n, each in zip(original.float_outputs, cotangents, strict=True) if type(each) is not ad.Zero}
    found = {}
    if seeds:
        wrt = tuple(unknown.values())
        known = tuple(jnp.shape(primals[n]) for n in wrt)
        given = map(jnp.conj, seeds.values())
        results = _call.bind(*primals, *given, flat=original.cotangent(wrt, tuple(seeds)), shapes=known)
        found = dict(zip(unknown, map(jnp.conj, results), strict=True))
    return list(map(found.get, range(len(arrays))))


def _batch(arrays: Sequence[Any], axes: Sequence[int | None], *, flat: Flat, shapes: Shapes) -> tuple[Any, Any]:
    mapped = {n: jnp.moveaxis(arrays[n], axis, 0) for n, axis in enumerate(axes) if axis is not None}
    bind = partial(_call.bind, flat=flat, shapes=shapes)

    def one(element: dict[int, Any]) -> Any:
        return bind(*(element.get(n, array) for n, array in enumerate(arrays)))

    if shapes is None:  # which will do if nothing is being traced
        rows = [one(dict(zip(mapped, element, strict=True))) for element in zip(*mapped.values(), strict=True)]
        if not rows:
            raise flat.unknown_shapes()
        results = [jnp.stack(column) for column in zip(*rows, strict=True)]
    else:
        results = jax.lax.map(one, mapped)
    return results, [0] * len(results)


mlir.register_lowering(_call, _lower, platform="cpu")
ad.primitive_jvps[_call] = _jvp
ad.primitive_transposes[_call] = _transpose
batching.primitive_batchers[_call] = _batch
