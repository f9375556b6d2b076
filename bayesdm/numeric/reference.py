"""Passing a named tuple of arrays between compiled functions as one pointer.

numba passes a tuple by value, seven words for each array, and makes code to copy them all at every
call. A `StructRef` would avoid that, but it counts references.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, intrinsic, lower_getattr_generic, models, register_model


class _ReferenceType(types.Type):
    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(name=f"Reference{target.instance_class.__name__}")

    @property
    def key(self) -> Any:
        return self.target


register_model(_ReferenceType)(models.OpaqueModel)


@infer_getattr
class _FieldTypes(AttributeTemplate):
    key = _ReferenceType

    def generic_resolve(self, reference: Any, name: str) -> Any:
        return reference.target[reference.target.fields.index(name)]


@lower_getattr_generic(_ReferenceType)
def _load_field(context: Any, builder: Any, reference: Any, pointer: Any, name: str) -> Any:
    whole = builder.bitcast(pointer, context.get_value_type(reference.target).as_pointer())
    position = reference.target.fields.index(name)
    return builder.load(cgutils.gep_inbounds(builder, whole, 0, position))


@intrinsic
def by_reference(typing: Any, arrays: Any) -> Any:
    """It has the tuple's fields. For `inner` code, and only until the calling kernel returns."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.bitcast(cgutils.alloca_once_value(builder, args[0]), cgutils.voidptr_t)

    return _ReferenceType(arrays)(arrays), generate
