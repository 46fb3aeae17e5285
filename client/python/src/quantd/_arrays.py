"""Between NumPy arrays or torch tensors and the dtypes, shapes and bytes of the protocol."""

import functools
import math
import re
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import ml_dtypes  # noqa: F401  Teaches NumPy the names of its dtypes.
import numpy as np

from quantd._errors import invalid

# For dtypes that a library names otherwise or lacks: its dtype, and the elements in each of those.
_CARRIERS = {
    "float8_e8m0": ("float8_e8m0fnu", 1),
    "hifloat8": ("uint8", 1),
    "int4": ("uint8", 2),
    "int4x8": ("int32", 8),
    "float4_e2m1": ("uint8", 2),
    "float4_e1m2": ("uint8", 2),
}
_TORCH_FLOAT4 = "float4_e2m1fn_x2"
# ml_dtypes spends a byte on each element of these.
_UNPACKED = ("int4", "float4_e2m1fn")


# The arrays that own the memory of results in a carrier, by their ids.
_carrying: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()


class Wire(NamedTuple):
    """A tensor as it travels."""

    dtype: str
    shape: Sequence[int]
    data: memoryview


def is_torch(value: object) -> bool:
    # If torch has not been imported, nothing can be one of its tensors.
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def is_torch_dtype(dtype: object) -> bool:
    return type(dtype).__module__ == "torch"


def _bytes_of(dense: Any) -> memoryview:
    if is_torch(dense):
        flat = dense.as_strided((dense.numel(),), (1,))
        return memoryview(flat.view(sys.modules["torch"].uint8).numpy())
    return memoryview(dense.reshape(-1).view(np.uint8))


@functools.cache
def _name_of(dtype: np.dtype[Any]) -> str:
    """NumPy takes microseconds to spell one."""
    return dtype.name


def dtype_name(dtype: Any) -> str:
    """Spells a NumPy, ml_dtypes or torch dtype, or a name, as the server takes it."""
    if isinstance(dtype, str) or is_torch_dtype(dtype):
        return str(dtype)
    if isinstance(dtype, int):
        raise invalid(f"a dtype is {dtype}, which only quantd.npu takes; give its name")
    return _name_of(np.dtype(dtype))


@functools.cache
def _is_whole_bytes(dtype: Any) -> bool:
    """Whether an array's shape counts its elements, and its bytes are their values as sent."""
    if is_torch_dtype(dtype):
        return not re.match(r"torch\.(q|float4|u?int[1-7]$)", str(dtype))
    is_number = dtype.kind in "biufcV" and not dtype.names
    return bool(is_number and dtype.isnative and dtype.name not in _UNPACKED)


def as_it_lies(value: Any) -> object:
    """If the engine can read an input as it is: the array, or a tensor's address. Else None."""
    if type(value) is np.ndarray:
        return value if value.flags.c_contiguous and _is_whole_bytes(value.dtype) else None
    torch = sys.modules.get("torch")
    is_plain = (
        torch is not None
        and type(value) in (torch.Tensor, torch.nn.Parameter)
        and value.is_cpu
        and value.layout is torch.strided
        and value.is_contiguous()
        and not (value.is_nested or value.is_conj() or value.is_neg())
        and _is_whole_bytes(value.dtype)
    )
    return (value.data_ptr() or None) if is_plain else None


def protocol_shape(torch_dtype: object, shape: Sequence[int]) -> list[int]:
    """The protocol counts 4-bit elements, where torch counts their pairs."""
    if str(torch_dtype) != f"torch.{_TORCH_FLOAT4}":
        return list(shape)
    return [*shape[:-1], 2 * (shape[-1] if shape else 1)]


def dense_tensor(name: str, tensor: Any) -> Any:
    """A torch tensor whose bytes are its values, on the device that it is on."""
    if tensor.is_nested or tensor.layout is not sys.modules["torch"].strided:
        raise invalid(f"{name} is not a dense tensor; give {name}.to_dense(), or each of its parts")
    if tensor.is_quantized:
        raise invalid(f"{name} is {tensor.dtype}; give {name}.dequantize(), or {name}.int_repr()")
    if not _is_whole_bytes(tensor.dtype) and str(tensor.dtype) != f"torch.{_TORCH_FLOAT4}":
        raise invalid(f"{name} is {tensor.dtype}; give int8, or packed uint8 with input_dtype")
    return tensor.detach().resolve_conj().resolve_neg().contiguous()


def _torch_to_wire(name: str, tensor: Any) -> Wire:
    dense = dense_tensor(name, tensor).cpu()
    return Wire(str(dense.dtype), protocol_shape(dense.dtype, dense.shape), _bytes_of(dense))


def _packed(name: str, array: Any) -> memoryview:
    if array.ndim == 0 or array.shape[-1] % 2:
        raise invalid(
            f"{name} is {array.dtype} of shape {array.shape}; give it an even last dimension"
        )
    codes = array.reshape(-1).view(np.uint8)
    return memoryview(codes[0::2] & 0x0F | codes[1::2] << 4)


def to_wire(name: str, value: Any, literal_dtype: str) -> Wire:
    """Python numbers and lists get `literal_dtype`. A dense array on the host is not copied."""
    if is_torch(value):
        return _torch_to_wire(name, value)
    if np.ma.is_masked(value):
        raise invalid(f"{name} has masked elements; give {name}.filled(0), or another plain array")
    is_literal = isinstance(value, int | float | list | tuple)
    array = np.asarray(value)
    if array.dtype.kind in "OSU" or array.dtype.names:
        raise invalid(f"{name} holds {array.dtype}; give an array of numbers")
    if is_literal:
        if array.size and not np.can_cast(array.dtype, literal_dtype, "same_kind"):
            raise invalid(
                f"{name} holds {array.dtype} values; give values that suit {literal_dtype}"
            )
        with np.errstate(over="ignore"):
            given, array = array, array.astype(literal_dtype)
        if np.any(np.isfinite(given) & ~np.isfinite(array)) or np.any((given > 0) & (array < 0)):
            raise invalid(f"{name} has a value too large for {literal_dtype}; give an array")
    dense = np.asarray(
        array, array.dtype.newbyteorder("=") if array.dtype.byteorder == ">" else None, order="C"
    )
    dtype = _name_of(dense.dtype)
    return Wire(
        dtype, dense.shape, _packed(name, dense) if dtype in _UNPACKED else _bytes_of(dense)
    )


def stored_as(dtype: str, shape: Sequence[int], in_torch: bool) -> tuple[Any, list[int]]:
    """The library's dtype and shape for a tensor of the protocol."""
    carrier, packing = _CARRIERS.get(dtype, (dtype, 1))
    stored = [*shape[:-1], shape[-1] // packing] if shape else []
    if not in_torch:
        return np.dtype(carrier), stored
    return getattr(
        sys.modules["torch"], _TORCH_FLOAT4 if dtype == "float4_e2m1" else carrier
    ), stored


def size_of(dtype: str, shape: Sequence[int]) -> int:
    carrier, stored = stored_as(dtype, list(shape), in_torch=False)
    return int(carrier.itemsize * math.prod(stored))


def _owner(array: Any) -> Any:
    """What an array and all its views have in common."""
    if is_torch(array):
        return array.untyped_storage()
    base = getattr(array, "base", None)
    return _owner(base) if is_torch(base) or isinstance(base, np.ndarray) else array


def _is_carrier(array: Any) -> bool:
    dtype = getattr(array, "dtype", None)
    is_known = isinstance(dtype, np.dtype) or is_torch_dtype(dtype)
    return is_known and dtype_name(dtype).removeprefix("torch.") in ("uint8", "int32")


def may_be_carried(dtype: str) -> bool:
    return dtype in _CARRIERS


def note_result(array: Any, dtype: str) -> Any:
    """Remembers a result whose own dtype does not say what it holds, and returns it."""
    if may_be_carried(dtype) and _is_carrier(array):
        _carrying[id(_owner(array))] = _owner(array)
    return array


def check_named(name: str, array: Any, argument: str, *, holds_codes: bool) -> None:
    """For an input whose `argument` is left out. Codes read as plain integers would be garbage."""
    if not _is_carrier(array) or not (holds_codes or id(_owner(array)) in _carrying):
        return
    choices = (
        "'int4x8', or 'int32'"
        if array.dtype.itemsize == 4
        else "'hifloat8', 'int4', 'float4_e2m1', 'float4_e1m2', or 'uint8'"
    )
    raise invalid(
        f"{name} is {array.dtype}, which does not say what its codes are; set {argument} to the "
        f"dtype that it was quantized to: {choices} for plain integers"
    )


def allocator(dtype: Any, shape: Sequence[int]) -> Callable[[], Any]:
    """Makes uninitialized arrays on the host, or for a torch dtype tensors."""
    if not is_torch_dtype(dtype):
        return functools.partial(np.empty, tuple(shape), dtype)
    # torch reads separate dimensions sooner than a list of them.
    sizes: Sequence[object] = shape if len(shape) > 0 else [()]
    return functools.partial(sys.modules["torch"].empty, *sizes, dtype=dtype, device="cpu")


def allocate(dtype: str, shape: Sequence[int], like: Any) -> tuple[Any, memoryview]:
    """Makes room on the host for an output, in `like`'s library. Returns it, and its bytes."""
    array = allocator(*stored_as(dtype, shape, is_torch(like)))()
    return array, _bytes_of(array)


def view_bytes(data: Any, dtype: Any, shape: Sequence[int]) -> Any:
    """Sees a NumPy array of bytes as an array, or for a torch dtype as a tensor."""
    source = sys.modules["torch"].from_numpy(data) if is_torch_dtype(dtype) else data
    return source.view(dtype).reshape(shape)


def as_array(data: Any, dtype: str, shape: Sequence[int], like: Any) -> Any:
    """Sees bytes as an output, in `like`'s library."""
    return view_bytes(data, *stored_as(dtype, shape, is_torch(like)))


def beside(array: Any, like: Any) -> Any:
    """Moves a result to the device that `like` is on."""
    return array.to(like.device) if is_torch(like) else array
