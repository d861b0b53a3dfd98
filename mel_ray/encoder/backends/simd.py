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


@intrinsic  # type: ignore[untyped-decorator]
def add_byte_products(_: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    """For AVX2 alone. Adds to each lane, as an integer, the dot product of that lane's four bytes in the other two."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        in_bytes, shorts, words = (ir.VectorType(ir.IntType(bits), 256 // bits) for bits in (8, 16, 32))

        def call(name: str, result: Any, *given: Any) -> Any:
            kind = ir.FunctionType(result, [value.type for value in given])
            return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.x86.avx2.{name}"), given)

        halves = []
        for lanes in (words(list(range(first, first + 8))) for first in (0, 8)):
            total, left, right = (builder.shuffle_vector(value, value, lanes) for value in arguments)
            pairs = call("pmadd.ub.sw", shorts, builder.bitcast(left, in_bytes), builder.bitcast(right, in_bytes))
            halves.append(builder.add(builder.bitcast(total, words), call("pmadd.wd", words, pairs, shorts([1] * 16))))
        return builder.bitcast(builder.shuffle_vector(*halves, _INTEGERS(list(range(LANES)))), _VECTOR)

    return _lanes(_lanes, _lanes, _lanes), build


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
