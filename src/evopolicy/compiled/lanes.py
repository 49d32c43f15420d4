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
    if any(
        isinstance(kind, types.Array) and (kind.dtype, kind.layout) != (types.float32, "C") for kind in kinds
    ):
        return None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = (_lowered(context, builder, *pair) for pair in zip(values, signature.args, strict=True))
        emitted = emit(builder, *arguments)
        return context.get_dummy_value() if result == types.void else emitted

    return result(*kinds), generate


def _address(builder: Any, data: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(data, [offset]), _VECTOR.as_pointer())


def _load(typing: Any, array: Any, offset: Any) -> Any:
    def emit(builder: Any, data: Any, at: Any) -> Any:
        return builder.load(_address(builder, data, at), align=4, typ=_VECTOR)

    return _typed(_lanes, (array, types.intp), emit)


def _store(typing: Any, array: Any, offset: Any, value: Any) -> Any:
    def emit(builder: Any, data: Any, at: Any, lanes: Any) -> None:
        builder.store(lanes, _address(builder, data, at), align=4)

    return _typed(types.void, (array, types.intp, value), emit)


def _splat(typing: Any, value: Any) -> Any:
    return _typed(_lanes, (types.float32,), lambda builder, lanes: lanes)


def _above(typing: Any, value: Any, threshold: Any) -> Any:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        return builder.bitcast(builder.fcmp_ordered(">", left, right), ir.IntType(LANES))

    return _typed(types.uint64, (value, threshold), emit)


def _where(typing: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    def emit(builder: Any, bits: Any, left: Any, right: Any) -> Any:
        return builder.select(builder.bitcast(bits, _MASK), left, right)

    return _typed(_lanes, (types.uint64, chosen, otherwise), emit)


def _clip(typing: Any, value: Any, low: Any, high: Any) -> Any:
    def emit(builder: Any, lanes: Any, floor: Any, ceiling: Any) -> Any:
        raised = builder.select(builder.fcmp_ordered(">", lanes, floor), lanes, floor)
        return builder.select(builder.fcmp_ordered("<", raised, ceiling), raised, ceiling)

    return _typed(_lanes, (value, low, high), emit)


load = intrinsic(_load)  # (array, offset) -> lanes
store = intrinsic(_store)  # (array, offset, lanes)
splat = intrinsic(_splat)  # (number) -> lanes
above = intrinsic(_above)  # (lanes, threshold) -> mask
where = intrinsic(_where)  # (mask, lanes, lanes) -> lanes
clip = intrinsic(_clip)  # (lanes, low, high) -> lanes


def _define_operator(symbol: Callable[..., Any], instruction: str) -> None:
    def apply(typing: Any, left: Any, right: Any) -> Any:
        def emit(builder: Any, first: Any, second: Any) -> Any:
            return getattr(builder, instruction)(first, second, flags=("contract",))

        return _typed(_lanes, (left, right), emit)

    compiled = intrinsic(apply)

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
