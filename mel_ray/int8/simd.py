"""Sixteen floats as one value in compiled code, so that a kernel can keep its sums in vector registers.

Numba has no such type, and vectorises only long, simple loops. LLVM maps this one to any CPU's registers.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)
_BYTES, _SHORTS, _WORDS = (ir.VectorType(ir.IntType(bits), 256 // bits) for bits in (8, 16, 32))
_FUSED = ("contract", "nnan", "nsz")


class _Lanes(types.Type):  # type: ignore[misc]
    pass


_lanes = _Lanes("Lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    indexes = [context.cast(builder, arguments[n], signature.args[n], types.intp) for n in (1, 2)]
    return builder.bitcast(
        cgutils.get_item_pointer(context, builder, signature.args[0], array, indexes), _VECTOR.as_pointer()
    )


@intrinsic  # type: ignore[untyped-decorator]
def load(_: Any, array: Any, row: Any, column: Any) -> Any:
    """`array[row, column : column + LANES]`, unchecked."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return _lanes(array, row, column), build


@intrinsic  # type: ignore[untyped-decorator]
def store(_: Any, array: Any, row: Any, column: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[3], _address(context, builder, signature, arguments), align=4)

    return types.void(array, row, column, _lanes), build


@intrinsic  # type: ignore[untyped-decorator]
def full(_: Any, number: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), arguments[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, _INTEGERS(None))

    return _lanes(types.float32), build


@intrinsic  # type: ignore[untyped-decorator]
def maximum(_: Any, left: Any, right: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *arguments), *arguments)

    return _lanes(_lanes, _lanes), build


def _adding(instruction: str, factors: Any, result: Any, constant: Any = None) -> Any:
    """Adds the result of an AVX2 instruction to the first argument, in each half of the lanes."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(result, [factors, factors])
        multiply, halves = cgutils.get_or_insert_function(builder.module, kind, f"llvm.x86.avx2.{instruction}"), []
        for lanes in (_WORDS(list(range(first, first + 8))) for first in (0, 8)):
            total, *given = (builder.shuffle_vector(value, value, lanes) for value in arguments)
            given = [builder.bitcast(value, factors) for value in given] + ([constant] if constant else [])
            added = builder.add(builder.bitcast(total, result), builder.call(multiply, given))
            halves.append(builder.bitcast(added, _WORDS))
        return builder.bitcast(builder.shuffle_vector(*halves, _INTEGERS(list(range(LANES)))), _VECTOR)

    return build


@intrinsic  # type: ignore[untyped-decorator]
def add_byte_products(_: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    """A lane of `sums` is two 16-bit integers, which wrap around. Each gains the dot product of its two bytes."""
    return _lanes(_lanes, _lanes, _lanes), _adding("pmadd.ub.sw", _BYTES, _SHORTS)


@intrinsic  # type: ignore[untyped-decorator]
def add_shorts(_: Any, totals: Any, sums: Any) -> Any:
    """Adds to each lane, as an integer, the two 16-bit integers in that lane of `sums`."""
    return _lanes(_lanes, _lanes), _adding("pmadd.wd", _SHORTS, _WORDS, _SHORTS([1] * 16))


@intrinsic  # type: ignore[untyped-decorator]
def from_integers(_: Any, sums: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.sitofp(builder.bitcast(arguments[0], _INTEGERS), _VECTOR)

    return _lanes(_lanes), build


def _define(operation: Any, instruction: str) -> None:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*arguments, flags=_FUSED)

    apply = intrinsic(lambda _, left, right: (_lanes(_lanes, _lanes), build))
    overload(operation)(lambda left, right: (lambda left, right: apply(left, right)) if left == _lanes else None)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
