"""Intrinsics for the operations of inner loops whose code Numba generates poorly."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


@intrinsic
def copy_record(_: Any, array: Any, index: Any, record: Any) -> tuple[Any, Any] | None:
    """Set `array[index] = record`, for `index` >= 0, as one block: Numba splits it into bytes."""
    if array.dtype != record:
        return None

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0])
        offset = context.cast(builder, arguments[1], index, types.intp)
        target = cgutils.get_item_pointer(context, builder, array, data, [offset])
        cgutils.raw_memmove(builder, target, arguments[2], cgutils.intp_t(1), record.size)

    return types.void(array, index, record), generate_code


@intrinsic
def select_maximum(_: Any, first: Any, second: Any) -> tuple[Any, Any]:
    """Return the larger of two floats that are not NaN, in one instruction."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        double = ir.DoubleType()
        function_type = ir.FunctionType(double, [double, double])
        maximum = builder.module.declare_intrinsic("llvm.maxnum", [double], function_type)
        return builder.call(maximum, arguments, fastmath=("nnan", "nsz"))

    return types.float64(types.float64, types.float64), generate_code
