"""Explicit SIMD for numba: a value of `WIDTH` doubles that lives in vector registers.

LLVM splits it to suit the processor. Its auto-vectoriser handles one simple loop at a time, so it
cannot keep a distance in registers from the sum over columns through to the exponential.
"""
# mypy: disable-error-code="no-untyped-call, import-untyped"

import math
import operator
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, overload, register_model
from numpy.typing import NDArray

F = TypeVar("F", bound=Callable[..., Any])
Lanes = Any

# numba's own view of the processor, so that NUMBA_CPU_FEATURES is respected.
_ASKED = vars(config)["CPU_FEATURES"]
FEATURES: str = get_host_cpu_features() if _ASKED is None else _ASKED
WIDTH = 32 if "+avx512f" in FEATURES else 16  # four of AVX-512's registers, or of AVX2's
_PADDING = 32  # the same on every processor, so that any node can work on another's arrays
_DOUBLES, _LONGS = (ir.VectorType(kind, WIDTH) for kind in (ir.DoubleType(), ir.IntType(64)))


def aligned(shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """An empty array that starts on a cache line."""
    flat = np.empty((size := math.prod(shape)) + 64, dtype)
    start = -flat.ctypes.data % 64 // flat.itemsize
    return flat[start : start + size].reshape(shape)


def padded(rows: int, columns: int, dtype: Any = np.float64) -> NDArray[Any]:
    """An array whose rows are whole lanes on cache lines, with 0 in the spare columns."""
    width = -(-columns // _PADDING) * _PADDING
    if rows * width <= 2**12:  # too small for alignment to repay its cost
        return np.zeros((rows, width), dtype)
    array = aligned((rows, width), dtype)
    if columns < width:
        array[:, columns:] = 0
    return array


def lanewise(function: F) -> F:
    """A helper on lanes. It cannot allocate, as counting references would cost more than it."""
    options: Any = {"forceinline": True, "_nrt": False, "error_model": "numpy"}
    options |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(F, numba.njit(**options)(function))


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="lanes")


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _DOUBLES)


_LANES = _Lanes()
instruction = cast(Callable[[Any], Any], intrinsic)  # numba takes away the first argument


def broadcast(builder: Any, value: Any, width: int = WIDTH) -> Any:
    if isinstance(value.type, ir.VectorType):
        return value
    empty = ir.VectorType(value.type, width)(ir.Undefined)
    first = builder.insert_element(empty, value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(ir.IntType(32), width)(None))


def call(builder: Any, name: str, returns: Any, *arguments: Any, **options: Any) -> Any:
    signature = ir.FunctionType(returns, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, arguments, **options)


def _operation(emit: Callable[..., Any], arity: int, returns: Any = _LANES) -> Any:
    """A function of lanes, in which a float stands for that value in every lane."""

    def typed(*kinds: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return emit(builder, *(broadcast(builder, value) for value in values))

        return returns(*(k if k == _LANES else types.float64 for k in kinds)), generate

    return intrinsic(
        {
            1: lambda _, a: typed(a),
            2: lambda _, a, b: typed(a, b),
            3: lambda _, a, b, c: typed(a, b, c),
        }[arity]
    )


def _define(operation: Any, name: str) -> None:
    apply = _operation(lambda b, x, y: getattr(b, name)(x, y, flags=["contract"]), 2)
    overload(operation)(lambda x, y: (lambda x, y: apply(x, y)) if _LANES in (x, y) else None)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")


def _power_of_two(builder: Any, whole: Any) -> Any:
    # Adding 2^52 leaves the biased exponent in the low bits.
    biased = builder.fadd(whole, _DOUBLES(2.0**52 + 1023), flags=["contract"])
    return builder.bitcast(builder.shl(builder.bitcast(biased, _LONGS), _LONGS(52)), _DOUBLES)


def _total(builder: Any, x: Any) -> Any:
    name, zero = f"llvm.vector.reduce.fadd.v{WIDTH}f64", ir.DoubleType()(0)
    return call(builder, name, zero.type, zero, x, fastmath=["reassoc"])


splat = _operation(lambda b, x: x, 1)
sqrt = _operation(lambda b, x: call(b, f"llvm.sqrt.v{WIDTH}f64", _DOUBLES, x), 1)
rint = _operation(lambda b, x: call(b, f"llvm.rint.v{WIDTH}f64", _DOUBLES, x), 1)
maximum = _operation(lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y), 2)
if_zero = _operation(lambda b, x, y, z: b.select(b.fcmp_ordered("==", x, _DOUBLES(0)), y, z), 3)
power_of_two = _operation(_power_of_two, 1)
total = _operation(_total, 1, types.float64)


def _place(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind = signature.args[0]
    array = context.make_array(kind)(context, builder, values[0])
    pointer = cgutils.get_item_pointer(context, builder, kind, array, values[1:3])
    return builder.bitcast(pointer, ir.VectorType(pointer.type.pointee, WIDTH).as_pointer())


@instruction
def load(_: Any, array: Any, i: Any, j: Any) -> Any:
    """`array[i, j : j + WIDTH]`, all of which must exist."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_place(context, builder, signature, values), align=8)

    return _LANES(array, types.intp, types.intp), generate


@instruction
def store(_: Any, array: Any, i: Any, j: Any, value: Any) -> Any:
    """Set `array[i, j : j + WIDTH]`, all of which must exist, in float64 or float32."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer, lanes = _place(context, builder, signature, values), values[3]
        if array.dtype == types.float32:
            lanes = builder.fptrunc(lanes, pointer.type.pointee)
        builder.store(lanes, pointer, align=4)

    return types.void(array, types.intp, types.intp, _LANES), generate


# (2^f − 1)/f for |f| ≤ ½, interpolated at Chebyshev nodes: the relative error is 2e-15.
EXP2 = (
    7.070977663901907e-09, 1.0205905398109968e-07, 1.3215451633209518e-06, 1.5252672924953542e-05,
    0.00015403530424779253, 0.0013333558200794373, 0.009618129107618662, 0.05550410866465167,
    0.24022650695910075, 0.6931471805599462,
)  # fmt: skip


@lanewise
def exp2_less(x: Lanes, offset: float) -> Lanes:
    """2^x − offset for x ≤ 0. Like expm1, it keeps its digits when both are near 1."""
    x = maximum(x, -400.0)  # so that products of two values are never subnormal
    whole = rint(x)
    fraction, series = x - whole, splat(EXP2[0])
    for k in range(1, len(EXP2)):
        series = series * fraction + EXP2[k]
    power = power_of_two(whole)
    return power * (series * fraction) + (power - offset)
