"""Integer dispatch from a kernel to the registered components' kernels."""

from collections.abc import Callable
from typing import Any

import numba
from numba.core import cgutils, types
from numba.extending import intrinsic

from netstrata.network.components import Registry


def create_dispatcher(
    registry: Registry[Any], hook: str, default: float | None = None
) -> Callable[..., Any]:
    """Create `dispatch(code, *arguments)`, which calls a kernel of the component with that code.

    It is generated when its caller is compiled, as an inline switch over the codes registered by
    then. Any other code raises ValueError. The cache digest reaches the kernels by the closure.

    Args:
        registry: The components.
        hook: The name of their attribute that holds the kernel.
        default: The result where that attribute is None. Its type is the return type.
    """
    kernels = registry.get_attribute_table(hook)

    if numba.config.DISABLE_JIT:
        return lambda code, *arguments: kernels[code](*arguments) if kernels[code] else default

    def dispatch_call(typing_context: Any, code_type: Any, *argument_types: Any) -> Any:
        return_type = numba.typeof(default)
        signatures = {
            kernel: typing_context.resolve_function_type(numba.typeof(kernel), argument_types, {})
            for kernel in kernels.values()
            if kernel
        }

        def generate_switch(context: Any, builder: Any, _: Any, values: Any) -> Any:
            arguments = cgutils.unpack_tuple(builder, values[1])
            result = cgutils.alloca_once_value(
                builder, context.get_constant_generic(builder, return_type, default)
            )
            unknown_block = builder.append_basic_block("unknown_code")
            end_block = builder.append_basic_block("end_switch")
            switch = builder.switch(values[0], unknown_block)
            blocks = {None: end_block}
            for kernel, signature in signatures.items():
                blocks[kernel] = builder.append_basic_block("case")
                builder.position_at_end(blocks[kernel])
                value = context.get_function(numba.typeof(kernel), signature)(builder, arguments)
                value = context.cast(builder, value, signature.return_type, return_type)
                builder.store(value, result)
                builder.branch(end_block)
            for code, kernel in kernels.items():
                switch.add_case(code, blocks[kernel])
            builder.position_at_end(unknown_block)
            message = f"No component with this code was registered when {hook} was compiled."
            context.call_conv.return_user_exc(builder, ValueError, (message,))
            builder.position_at_end(end_block)
            return builder.load(result)

        tuple_type = types.StarArgTuple.from_types(argument_types)
        return return_type(code_type, tuple_type), generate_switch

    return intrinsic(dispatch_call)
