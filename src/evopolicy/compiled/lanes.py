"""A value of 64 float32 lanes for kernels, held in vector registers on any CPU.

LLVM vectorises a plain loop but keeps its running sums in memory. Where that is the bottleneck, a
kernel loads lanes, combines them with + - * / and the functions here, and stores them once. A mask
is a uint64 with one bit a lane. Arrays are flat and contiguous, and nothing checks their bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

LANES = 64
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_MASK = ir.VectorType(ir.IntType(1), LANES)


class _LanesType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("lanes")


_lanes = _LanesType()
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _lowered(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    """An argument as LLVM needs it: an array as a pointer, a float in every lane, the rest as it is."""
    if isinstance(kind, types.Array):
        return context.make_array(kind)(context, builder, value).data
    if not isinstance(kind, types.Float):
        return value
    single = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(_VECTOR(ir.Undefined), single, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)([0] * LANES))


def _typed(result: Any, kinds: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    """What `intrinsic` wants: a signature, and code that calls `emit(builder, *arguments)`."""
    arrays = (kind for kind in kinds if isinstance(kind, types.Array))
    if any((array.dtype, array.layout) != (types.float32, "C") for array in arrays):
        return None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = (_lowered(context, builder, *pair) for pair in zip(values, signature.args, strict=True))
        emitted = emit(builder, *arguments)
        return context.get_dummy_value() if result == types.void else emitted

    return result(*kinds), generate


def _address(builder: Any, data: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(data, [offset]), _VECTOR.as_pointer())


def _load(builder: Any, data: Any, offset: Any) -> Any:
    return builder.load(_address(builder, data, offset), align=4, typ=_VECTOR)


def _store(builder: Any, data: Any, offset: Any, lanes: Any) -> None:
    builder.store(lanes, _address(builder, data, offset), align=4)


def _above(builder: Any, lanes: Any, threshold: Any) -> Any:
    return builder.bitcast(builder.fcmp_ordered(">", lanes, threshold), ir.IntType(LANES))


def _where(builder: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    return builder.select(builder.bitcast(mask, _MASK), chosen, otherwise)


def _clip(builder: Any, lanes: Any, low: Any, high: Any) -> Any:
    raised = builder.select(builder.fcmp_ordered(">", lanes, low), lanes, low)
    return builder.select(builder.fcmp_ordered("<", raised, high), raised, high)


load = intrinsic(lambda _, array, offset: _typed(_lanes, (array, types.intp), _load))
store = intrinsic(lambda _, array, offset, lanes: _typed(types.void, (array, types.intp, lanes), _store))
splat = intrinsic(lambda _, number: _typed(_lanes, (types.float32,), lambda builder, lanes: lanes))
above = intrinsic(lambda _, lanes, threshold: _typed(types.uint64, (lanes, threshold), _above))
where = intrinsic(lambda _, mask, chosen, other: _typed(_lanes, (types.uint64, chosen, other), _where))
clip = intrinsic(lambda _, lanes, low, high: _typed(_lanes, (lanes, low, high), _clip))


def _define_operator(symbol: Callable[..., Any], instruction: str) -> None:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        return getattr(builder, instruction)(left, right, flags=("contract",))

    compiled = intrinsic(lambda _, left, right: _typed(_lanes, (left, right), emit))

    def implement(left: Any, right: Any) -> Any:
        kinds = (left, right)
        if _lanes in kinds and all(isinstance(kind, _LanesType | types.Float) for kind in kinds):
            return lambda left, right: compiled(left, right)
        return None

    # Numba compares the annotations of an overload with those of its implementation.
    implement.__annotations__.clear()
    overload(symbol, jit_options={"forceinline": True})(implement)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
