"""The formats of weights and activations, as calls of the engine's operators."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

import quantd
from quantd._arrays import stored_as
from quantd._errors import invalid

# What the solver gives for one weight, as bytes. Only some formats have the last part.
Codes = dict[str, Tensor]
CODE_PARTS = "y", "scale", "zero_point"

_MX = "float8_e8m0"
_LARGEST_FP8, _LARGEST_FP4 = 448.0, 6.0
# compressed-tensors raises an MX exponent from a significand of 1.75 on.
_JUST_BELOW_1_75 = float.fromhex("0x1.bffffep0")
_DTYPES = {
    ("int", 8): "int8",
    ("int", 4): "int4",
    ("float", 8): "float8_e4m3fn",
    ("float", 4): "float4_e2m1",
}
# What compressed-tensors scales the largest magnitude to.
_LIMITS = {"int8": 127.5, "int4": 7.5, "float8_e4m3fn": _LARGEST_FP8, "float4_e2m1": _LARGEST_FP4}


def _decode(outputs: Any, codes: str, like: torch.dtype, **blocks: Any) -> Tensor:
    carried = codes if codes == "int4" else None
    return quantd.dequantize(*outputs, dtype=like, input_dtype=carried, **blocks)


def _as_codes(outputs: Sequence[Tensor]) -> Codes:
    as_bytes = (output.view(torch.uint8).flatten() for output in outputs)
    return dict(zip(CODE_PARTS, as_bytes, strict=False))


@dataclass(frozen=True)
class WeightFormat:
    """The attributes of calibrated_quant for one weight."""

    attributes: Mapping[str, Any]
    cross_damping: float | None = None

    def with_global_scale(self, scale: float) -> "WeightFormat":
        return replace(self, attributes={**self.attributes, "global_scale": scale})

    @property
    def bits(self) -> int:
        return 4 if self.attributes["dtype"] in ("int4", "float4_e2m1") else 8

    def solve(self, weight: Tensor, **arguments: Any) -> Codes:
        return _as_codes(
            quantd.calibrated_quant(
                weight, **self.attributes, **arguments, cross_damping=self.cross_damping
            )
        )

    def nearest(self, weight: Tensor) -> Codes:
        """As `checkpoint` rounds it."""
        attributes = {k: v for k, v in self.attributes.items() if k != "negative_scales"}
        op = "dynamic_block_quant"
        if attributes.pop("zero_points", False):
            op = "dynamic_asymmetric_quant"
        elif attributes["scale_dtype"] == _MX:
            op = "dynamic_mx_quant"
            del attributes["scale_dtype"]
        return _as_codes(quantd.run(op, {"x": weight}, **attributes))

    def decode(self, codes: Codes, rows: int, dtype: torch.dtype) -> Tensor:
        def typed(part: str, name: str) -> Tensor:
            return codes[part].view(stored_as(name, [], in_torch=True)[0])

        y = typed("y", self.attributes["dtype"]).view(rows, -1)
        scale = typed("scale", self.attributes["scale_dtype"])
        if self.attributes["scale_dtype"] == _MX:
            return _decode([y, scale.view(rows, -1, 2)], self.attributes["dtype"], dtype)
        names = "row_block_size", "col_block_size", "global_scale"
        blocks = {name: self.attributes.get(name) for name in names}
        grid = -(-rows // self.attributes["row_block_size"]), -1
        points = [typed("zero_point", "int8").view(grid)] if "zero_point" in codes else []
        return _decode([y, scale.view(grid), *points], self.attributes["dtype"], dtype, **blocks)


def global_scale_for(amax: float) -> float:
    """NVFP4's, which lets a block with this magnitude have the largest scale that there is."""
    scale = float(torch.tensor(_LARGEST_FP8 * _LARGEST_FP4, dtype=torch.float32) / amax)
    return scale if scale < torch.inf else 1.0


@dataclass(frozen=True)
class Rounding:
    """What a loader does to a layer's activations: it quantizes them, and decodes them again."""

    dtype: str
    strategy: str
    group_size: int | None
    is_symmetric: bool
    is_mx: bool
    is_static: bool
    # From the checkpoint: a static scale for all or for each head, or NVFP4's global one.
    scales: tuple[float, ...] = ()
    zero_points: tuple[float, ...] = ()

    @staticmethod
    def described_by(arguments: Mapping[str, Any]) -> "Rounding":
        """For quantization arguments as compressed-tensors writes them."""
        dtype = _DTYPES.get((arguments.get("type", "int"), arguments.get("num_bits", 8)))
        strategy = arguments.get("strategy") or "tensor"
        is_static = not arguments.get("dynamic")
        known = ("attn_head",) if is_static else ("token", "group", "tensor_group")
        if dtype is None or strategy not in ("tensor", *known):
            raise invalid(
                f"activations are quantized as {dict(arguments)}, which Quantd cannot run; it "
                "takes 4 and 8 bits, by tensor, or dynamically by token or group"
            )
        return Rounding(
            dtype,
            strategy,
            arguments.get("group_size"),
            is_symmetric=arguments.get("symmetric", True),
            is_mx=arguments.get("scale_dtype") == "torch.uint8",
            is_static=is_static,
        )

    @property
    def has_global_scale(self) -> bool:
        return self.strategy == "tensor_group"

    @property
    def needs_data(self) -> bool:
        return self.is_static or self.has_global_scale

    def reaching(self, amax: float, stored: torch.dtype) -> "Rounding":
        """With the scale that a checkpoint gets for activations of up to `amax`."""
        if not self.needs_data:
            return self
        if self.has_global_scale:
            return replace(self, scales=(global_scale_for(amax),))
        scale = float(torch.tensor(amax / _LIMITS[self.dtype], dtype=stored))
        return replace(self, scales=(scale or 1.0,))

    def __call__(self, x: Tensor) -> Tensor:
        if self.is_static:
            scales = [list(self.scales), list(self.zero_points) or None]
            axis = 1 if len(self.scales) > 1 else None
            codes = quantd.quantize(x, *scales, dtype=self.dtype, axis=axis)
            return _decode([codes, *scales], self.dtype, x.dtype, axis=axis)
        rows = x.reshape(-1, x.shape[-1])
        outputs: Any
        blocks: dict[str, Any] = {}
        if self.is_mx:
            limit = _JUST_BELOW_1_75 * (4 if self.dtype == "float4_e2m1" else 256)
            outputs = quantd.dynamic_mx_quant(rows, dtype=self.dtype, dst_type_max=limit)
            return _decode(outputs, self.dtype, x.dtype).view(x.shape)
        blocks["row_block_size"] = len(rows) if self.strategy == "tensor" else 1
        blocks["col_block_size"] = self.group_size or x.shape[-1]
        if self.has_global_scale:
            blocks["global_scale"] = self.scales[0]
        if self.is_symmetric:
            outputs = quantd.dynamic_block_quant(
                rows,
                dtype=self.dtype,
                scale_dtype="float8_e4m3fn" if self.has_global_scale else None,
                dst_type_max=_LIMITS[self.dtype],
                **blocks,
            )
        else:
            outputs = quantd.dynamic_asymmetric_quant(rows, dtype=self.dtype, **blocks)
        return _decode(outputs, self.dtype, x.dtype, **blocks).view(x.shape)
