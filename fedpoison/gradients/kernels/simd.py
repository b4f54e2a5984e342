"""Vectors of numbers for Numba kernels, as portable LLVM vector instructions.

LLVM leaves plain loops scalar when they hold a masked minimum or two rows of one array.
Arrays passed here are contiguous, offsets count from their first element, and none is checked.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils, codegen
from numba.extending import intrinsic, models, register_model

CACHE_LINE = 64
LANES = 32  # several registers, so that consecutive instructions do not wait for each other

# A loop that keeps many vectors at once works on a slice of each, so that all fit the registers.
_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
SLICE = LANES if "+avx512f" in _FEATURES else 8
REGISTER = 8 if "+avx512f" in _FEATURES else 4  # float64 numbers

_INT32 = ir.IntType(32)


class Vector(types.Type):
    """Numba's type for so many lanes of one dtype."""

    def __init__(self, dtype: Any, lanes: int = LANES) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _operation(result: Any, arguments: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    """An intrinsic's signature, and its code from `emit(builder, *values)`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        values = [
            context.make_array(kind)(context, builder, value).data
            if isinstance(kind, types.Array)
            else value
            for kind, value in zip(signature.args, values, strict=True)
        ]
        return emit(builder, *values)

    return result(*arguments), generate


def _address(builder: Any, data: Any, offset: Any, lanes: int) -> Any:
    vector = ir.VectorType(data.type.pointee, lanes)
    return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())


def _shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, len(lanes))(lanes))


def _bits(builder: Any, comparison: str, vector: Any, cut: Any) -> Any:
    return builder.bitcast(builder.fcmp_ordered(comparison, vector, cut), ir.IntType(LANES))


def _add(builder: Any, a: Any, b: Any) -> Any:
    return builder.add(a, b) if a.type.element == _INT32 else builder.fadd(a, b)


def _minimum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _lanewise(combine: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, a, b: _operation(a, (a, a), combine))


def _across_lanes(combine: Callable[..., Any]) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        while half := vector.type.count // 2:
            lanes = list(range(2 * half))
            lower, upper = (_shuffle(builder, vector, s) for s in (lanes[:half], lanes[half:]))
            vector = combine(builder, lower, upper)
        return builder.extract_element(vector, _INT32(0))

    return intrinsic(lambda _, vector: _operation(vector.dtype, (vector,), emit))


def _where(comparison: str) -> Any:
    def emit(builder: Any, vector: Any, cut: Any, chosen: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered(comparison, vector, cut), chosen, otherwise)

    return intrinsic(lambda _, a, cut, yes, no: _operation(yes, (a, a, yes, yes), emit))


def _splat(lanes: int) -> Any:
    def emit(builder: Any, value: Any) -> Any:
        first = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, _INT32(0))
        return _shuffle(builder, first, [0] * lanes)

    return intrinsic(lambda _, value: _operation(Vector(value, lanes), (value,), emit))


def _load(lanes: int) -> Any:
    def emit(builder: Any, data: Any, offset: Any) -> Any:
        return builder.load(_address(builder, data, offset, lanes), align=1)

    return intrinsic(
        lambda _, array, offset: _operation(Vector(array.dtype, lanes), (array, types.intp), emit)
    )


splat, splat_slice = _splat(LANES), _splat(SLICE)
load, load_slice = _load(LANES), _load(SLICE)  # (array, offset)
splat_register, load_register = _splat(REGISTER), _load(REGISTER)
add = _lanewise(_add)
subtract = _lanewise(lambda builder, a, b: builder.fsub(a, b))
multiply = _lanewise(lambda builder, a, b: builder.fmul(a, b))
divide = _lanewise(lambda builder, a, b: builder.fdiv(a, b))
minimum = _lanewise(_minimum)  # of a NaN and a number, in that order, the number
maximum = _lanewise(_maximum)
total = _across_lanes(_add)
least = _across_lanes(_minimum)
greatest = _across_lanes(_maximum)
where_above = _where(">")  # (vector, cut, chosen, otherwise)
where_up_to = _where("<=")


@intrinsic
def negative(_: Any, vector: Any) -> Any:
    """Lane by lane."""
    return _operation(vector, (vector,), lambda builder, vector: builder.fneg(vector))


@intrinsic
def bits_up_to(_: Any, vector: Any, cut: Any) -> Any:
    """An integer with a bit for each lane where `vector <= cut`."""

    def emit(builder: Any, vector: Any, cut: Any) -> Any:
        return builder.zext(_bits(builder, "<=", vector, cut), ir.IntType(64))

    return _operation(types.int64, (vector, vector), emit)


@intrinsic
def any_above(_: Any, vector: Any, cut: Any) -> Any:
    """Whether any lane is above its cut."""

    def emit(builder: Any, vector: Any, cut: Any) -> Any:
        return builder.icmp_unsigned("!=", _bits(builder, ">", vector, cut), ir.IntType(LANES)(0))

    return _operation(types.boolean, (vector, vector), emit)


@intrinsic
def at_lane(_: Any, lane: Any, chosen: Any, otherwise: Any) -> Any:
    """`chosen` in one lane, and `otherwise` in the rest."""

    def emit(builder: Any, lane: Any, chosen: Any, otherwise: Any) -> Any:
        bit = builder.trunc(builder.shl(lane.type(1), lane), ir.IntType(LANES))
        mask = builder.bitcast(bit, ir.VectorType(ir.IntType(1), LANES))
        return builder.select(mask, chosen, otherwise)

    return _operation(chosen, (types.int64, chosen, chosen), emit)


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c, in one instruction where there is one."""

    def emit(builder: Any, a: Any, b: Any, c: Any) -> Any:
        return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])

    return _operation(a, (a, a, a), emit)


@intrinsic
def count_up_to(_: Any, counts: Any, vector: Any, cut: Any) -> Any:
    """The int32 `counts`, plus one where `vector <= cut`."""

    def emit(builder: Any, counts: Any, vector: Any, cut: Any) -> Any:
        return builder.sub(
            counts, builder.sext(builder.fcmp_ordered("<=", vector, cut), counts.type)
        )

    return _operation(counts, (counts, vector, vector), emit)


@intrinsic
def widen(_: Any, vector: Any) -> Any:
    """To float64."""
    wide, result = ir.VectorType(ir.DoubleType(), vector.lanes), Vector(types.float64, vector.lanes)
    return _operation(result, (vector,), lambda builder, v: builder.fpext(v, wide))


@intrinsic
def appended(_: Any, vector: Any, part: Any) -> Any:
    """The vector without its first slice, and with another after its last."""

    def emit(builder: Any, vector: Any, part: Any) -> Any:
        filled = _shuffle(builder, part, [lane % SLICE for lane in range(LANES)])
        lanes = ir.VectorType(_INT32, LANES)(list(range(SLICE, LANES + SLICE)))
        return builder.shuffle_vector(vector, filled, lanes)

    return _operation(vector, (vector, part), emit)


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Float64 is rounded to the array's dtype."""

    def emit(builder: Any, data: Any, offset: Any, vector: Any) -> None:
        address = _address(builder, data, offset, vector.type.count)
        kind = address.type.pointee
        # Or else LLVM stores a minimum over its operand through a mask, which is slow on AMD.
        name = f"llvm.arithmetic.fence.v{kind.count}{kind.element.intrinsic_name}"
        fence = cgutils.get_or_insert_function(builder.module, ir.FunctionType(kind, [kind]), name)
        builder.store(builder.call(fence, [builder.fptrunc(vector, kind)]), address, align=1)

    return _operation(types.void, (array, types.intp, vector), emit)


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Start to read the cache line at an address. Any address is safe."""

    def emit(builder: Any, address: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        pointer = builder.inttoptr(address, cgutils.voidptr_t)
        builder.call(function, [pointer, _INT32(0), _INT32(2), _INT32(1)])

    return _operation(types.void, (types.intp,), emit)
