"""Software prefetch intrinsics, which Numba lacks. An index may be out of range."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


@intrinsic
def prefetch_element(_: Any, array: Any, index: Any) -> tuple[Any, Any]:
    """Prefetch `array[index]` of a contiguous `array`, which may span two cache lines."""
    return types.void(array, index), _create_generator(array, index, includes_last_byte=True)


@intrinsic
def prefetch_address(_: Any, array: Any, index: Any) -> tuple[Any, Any]:
    """Prefetch the cache line in which `array[index]` of a contiguous `array` starts."""
    return types.void(array, index), _create_generator(array, index, includes_last_byte=False)


def _create_generator(array: Any, index: Any, includes_last_byte: bool) -> Callable[..., None]:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        offset = context.cast(builder, arguments[1], index, types.intp)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        prefetch = cgutils.get_or_insert_function(
            builder.module, function_type, "llvm.prefetch.p0i8"
        )
        # A read access, with maximum temporal locality, to the data cache.
        flags = [ir.Constant(cgutils.int32_t, flag) for flag in (0, 3, 1)]
        record = builder.bitcast(builder.gep(data, [offset]), cgutils.voidptr_t)
        last_byte = context.get_abi_sizeof(data.type.pointee) - 1
        for byte in (0, last_byte) if includes_last_byte else (0,):
            builder.call(prefetch, [builder.gep(record, [cgutils.intp_t(byte)]), *flags])

    return generate_code
