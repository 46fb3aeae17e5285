"""torch_npu's quantization calls, on any machine: `import quantd.npu as torch_npu`.

They keep torch_npu's argument order, defaults, quirks, and returned shapes and dtypes.
"""

import re
from typing import NoReturn

from quantd.npu._conversions import (
    Format,
    npu_anti_quant,
    npu_convert_weight_to_int4pack,
    npu_dtype_cast,
    npu_dtype_cast_backward,
    npu_format_cast,
    npu_format_cast_,
    npu_quantize,
    npu_trans_quant_param,
)
from quantd.npu._dtypes import (
    float4_e1m2fn_x2,
    float4_e2m1fn_x2,
    float8_e4m3fn,
    float8_e5m2,
    float8_e8m0fnu,
    hifloat8,
    int4,
)
from quantd.npu._dynamic import (
    npu_dynamic_block_quant,
    npu_dynamic_quant,
    npu_dynamic_quant_asymmetric,
    npu_kronecker_quant,
)
from quantd.npu._matmul import npu_quant_matmul
from quantd.npu._mx import (
    npu_anti_mx_quant,
    npu_dynamic_block_mx_quant,
    npu_dynamic_mx_quant,
    npu_dynamic_mx_quant_with_dual_axis,
    npu_grouped_dynamic_mx_quant,
)

__all__ = [
    "Format",
    "float4_e1m2fn_x2",
    "float4_e2m1fn_x2",
    "float8_e4m3fn",
    "float8_e5m2",
    "float8_e8m0fnu",
    "hifloat8",
    "int4",
    "npu_anti_mx_quant",
    "npu_anti_quant",
    "npu_convert_weight_to_int4pack",
    "npu_dtype_cast",
    "npu_dtype_cast_backward",
    "npu_dynamic_block_mx_quant",
    "npu_dynamic_block_quant",
    "npu_dynamic_mx_quant",
    "npu_dynamic_mx_quant_with_dual_axis",
    "npu_dynamic_quant",
    "npu_dynamic_quant_asymmetric",
    "npu_format_cast",
    "npu_format_cast_",
    "npu_grouped_dynamic_mx_quant",
    "npu_kronecker_quant",
    "npu_quant_matmul",
    "npu_quantize",
    "npu_trans_quant_param",
]


def __getattr__(name: str) -> NoReturn:
    if re.fullmatch(r"npu_\w*(rms_norm|swiglu)\w*_quant\w*", name):
        raise AttributeError(
            f"{name} is not offered: Quantd has no quantizer that is fused with a norm or with "
            "SwiGLU; compute that first, and then call npu_quantize or npu_dynamic_quant"
        )
    if name == "npu_dynamic_dual_level_mx_quant":
        raise AttributeError(f"{name} is not offered; npu_dynamic_mx_quant has one level of scales")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
