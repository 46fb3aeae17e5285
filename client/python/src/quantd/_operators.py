"""Written by `./dev operators` from the operators' schemas. Edit those, not this."""

from collections.abc import Mapping

from quantd import _in_process
from quantd._calls import Array, DType, Quantized

__all__ = [
    "amax",
    "calibrated_quant",
    "cross",
    "dequantize",
    "dtype_cast",
    "dtype_cast_backward",
    "dynamic_asymmetric_quant",
    "dynamic_block_quant",
    "dynamic_mx_quant",
    "dynamic_quant",
    "flat_quant",
    "gram",
    "quant_matmul",
    "quantize",
    "run",
    "trans_quant_param",
]

OUTPUT_COUNTS = {
    "amax": 1,
    "calibrated_quant": 3,
    "dequantize": 1,
    "dtype_cast": 1,
    "dtype_cast_backward": 1,
    "dynamic_block_quant": 2,
    "dynamic_asymmetric_quant": 3,
    "dynamic_mx_quant": 2,
    "dynamic_quant": 2,
    "flat_quant": 2,
    "gram": 1,
    "cross": 1,
    "quant_matmul": 1,
    "quantize": 1,
    "trans_quant_param": 1,
}


class Operators:
    """A method for each operator. An attribute left as None takes the operator's default."""

    def run(self, op: str, inputs: Mapping[str, Array], **attributes: object) -> list[Array]:
        """Runs an operator by its name, in this process, and returns its outputs in order."""
        return _in_process.run(op, inputs, attributes)

    def amax(self, x: Array) -> Array:
        """Finds the largest magnitude in a whole tensor.

        Args:
            x: the tensor to look through.

        Returns:
            y: a float32 scalar: NaN if x has one, and 0 if x is empty.
        """
        return self.run("amax", {"x": x})[0]

    def calibrated_quant(
        self,
        x: Array,
        gram: Array = None,
        cross: Array = None,
        input_cross: Array = None,
        output_gram: Array = None,
        *,
        dtype: DType = None,
        scale_dtype: DType = None,
        scale_floor: float | None = None,
        row_block_size: int | None = None,
        col_block_size: int | None = None,
        dst_type_max: float | None = None,
        global_scale: float | None = None,
        zero_points: bool | None = None,
        negative_scales: bool | None = None,
        candidates: int | None = None,
        tokens: int | None = None,
        damping: float | None = None,
        cross_damping: float | None = None,
        diagonal_damping: float | None = None,
        output_damping: float | None = None,
    ) -> tuple[Array, ...]:
        """Searches a weight's scales and codes for the least error in its layer's output.

        Args:
            x: the tensor to quantize.
            gram: of the layer's inputs, [K, K]; without it, all columns count alike.
            cross: of those inputs with the outputs that are wanted, [N, K].
            input_cross: in place of cross: of those inputs with the float model's, [K, K].
            output_gram: of the gradients at the output, [N, B]: for each run of B rows, its square
                on the diagonal.
            dtype: y's dtype. One of int8, int4, int4x8, hifloat8, float8_e4m3fn, float8_e5m2,
                float4_e2m1, float4_e1m2. By default int8.
            scale_dtype: scale's dtype; x is divided by the scale as rounded to it. One of float32,
                float16, bfloat16, float8_e4m3fn, float8_e8m0. By default float32.
            scale_floor: the least that a scale may be. By default 0.0.
            row_block_size: the rows in a block; 1 if left out.
            col_block_size: the columns in a block; 128 if left out, and for MX 32.
            dst_type_max: what the largest magnitude is scaled to; 0 means the dtype's largest
                value. By default 0.0.
            global_scale: a factor on every stored scale, to suit a narrow scale_dtype as in NVFP4.
                By default 1.0.
            zero_points: whether each block gets a zero point. By default False.
            negative_scales: whether a scale may be negative. By default False.
            candidates: how many scales are tried; 1 takes the dynamic operators' own. By default
                64.
            tokens: how many gram has seen; with fewer, it is trusted less.
            damping: is added to gram's diagonal, times its mean. By default 0.03.
            cross_damping: the same, while x is fitted to a cross matrix. By default 0.5.
            diagonal_damping: is added to gram's diagonal, times itself. By default 0.2.
            output_damping: is added to output_gram's diagonal, times itself. By default 0.7.

        Returns:
            y: the codes, in x's shape.
            scale: one for each block; float8_e8m0 ones are shaped as for MX.
            zero_point: with zero_points: the code that stands for 0, as int8.
        """
        return tuple(
            self.run(
                "calibrated_quant",
                {
                    "x": x,
                    "gram": gram,
                    "cross": cross,
                    "input_cross": input_cross,
                    "output_gram": output_gram,
                },
                dtype=dtype,
                scale_dtype=scale_dtype,
                scale_floor=scale_floor,
                row_block_size=row_block_size,
                col_block_size=col_block_size,
                dst_type_max=dst_type_max,
                global_scale=global_scale,
                zero_points=zero_points,
                negative_scales=negative_scales,
                candidates=candidates,
                tokens=tokens,
                damping=damping,
                cross_damping=cross_damping,
                diagonal_damping=diagonal_damping,
                output_damping=output_damping,
            )
        )

    def dequantize(
        self,
        x: Array,
        scales: Array,
        zero_points: Array = None,
        *,
        dtype: DType = None,
        input_dtype: DType = None,
        scales_dtype: DType = None,
        axis: int | None = None,
        row_block_size: int | None = None,
        col_block_size: int | None = None,
        global_scale: float | None = None,
    ) -> Array:
        """Turns codes back into floats: y = (x - zero_points) * scales.

        Args:
            x: the codes.
            scales: one scale, or those of an axis, of rows, of blocks or of MX blocks.
            zero_points: one for each scale.
            dtype: y's dtype. One of float32, float16, bfloat16. By default float32.
            input_dtype: what x's uint8 bytes or int32 words really hold. One of int8, int4, int4x8,
                hifloat8, float8_e4m3fn, float8_e5m2, uint8, int32, float4_e2m1, float4_e1m2.
            scales_dtype: float8_e8m0 reads uint8 scales as MX scales. One of float32, float16,
                bfloat16, float8_e8m0, float8_e4m3fn, uint8.
            axis: the axis that scales runs along.
            row_block_size: the rows in a block; 1 if only col_block_size is given.
            col_block_size: the columns in a block; 128 if only row_block_size is given, and for MX
                32.
            global_scale: what the scales of blocks are first divided by. By default 1.0.

        Returns:
            y: the values, in x's logical shape.
        """
        return self.run(
            "dequantize",
            {"x": x, "scales": scales, "zero_points": zero_points},
            dtype=dtype,
            input_dtype=input_dtype,
            scales_dtype=scales_dtype,
            axis=axis,
            row_block_size=row_block_size,
            col_block_size=col_block_size,
            global_scale=global_scale,
        )[0]

    def dtype_cast(
        self, x: Array, *, dtype: DType, input_dtype: DType = None, saturate: bool | None = None
    ) -> Array:
        """Converts a tensor to another dtype, with one rounding.

        Args:
            x: the tensor to convert.
            dtype: y's dtype.
            input_dtype: what x's uint8 bytes or int32 words really hold.
            saturate: clamp what overflows, instead of giving infinity or wrapping. By default
                False.

        Returns:
            y: the converted tensor, in x's logical shape.
        """
        return self.run(
            "dtype_cast", {"x": x}, dtype=dtype, input_dtype=input_dtype, saturate=saturate
        )[0]

    def dtype_cast_backward(
        self, grad: Array, *, dtype: DType, grad_dtype: DType = None, input_dtype: DType = None
    ) -> Array:
        """Converts dtype_cast's gradient back to the forward input's dtype.

        Args:
            grad: the gradient of the forward output.
            dtype: the forward input's dtype.
            grad_dtype: what grad's uint8 bytes or int32 words really hold.
            input_dtype: the forward call's input_dtype, which then is y's dtype.

        Returns:
            y: the gradient of the forward input.
        """
        return self.run(
            "dtype_cast_backward",
            {"grad": grad},
            dtype=dtype,
            grad_dtype=grad_dtype,
            input_dtype=input_dtype,
        )[0]

    def dynamic_block_quant(
        self,
        x: Array,
        *,
        dtype: DType = None,
        scale_dtype: DType = None,
        scale_floor: float | None = None,
        row_block_size: int | None = None,
        col_block_size: int | None = None,
        dst_type_max: float | None = None,
        global_scale: float | None = None,
        scale_ceiling: float | None = None,
    ) -> Quantized:
        """Quantizes each block of the last two dimensions by its own largest magnitude.

        Args:
            x: the tensor to quantize.
            dtype: y's dtype. One of int8, int4, int4x8, hifloat8, float8_e4m3fn, float8_e5m2,
                float4_e2m1. By default int8.
            scale_dtype: scale's dtype; x is divided by the scale as rounded to it. One of float32,
                float16, bfloat16, float8_e4m3fn. By default float32.
            scale_floor: the least that a scale may be. By default 0.0.
            row_block_size: the rows in a block. By default 1.
            col_block_size: the columns in a block. By default 128.
            dst_type_max: what the largest magnitude is scaled to; 0 means the dtype's largest
                value. By default 0.0.
            global_scale: a factor on every stored scale, to suit a narrow scale_dtype as in NVFP4.
                By default 1.0.
            scale_ceiling: the most that a scale may be; larger values saturate.

        Returns:
            y: the codes, in x's shape.
            scale: one for each block.
        """
        return Quantized(
            *self.run(
                "dynamic_block_quant",
                {"x": x},
                dtype=dtype,
                scale_dtype=scale_dtype,
                scale_floor=scale_floor,
                row_block_size=row_block_size,
                col_block_size=col_block_size,
                dst_type_max=dst_type_max,
                global_scale=global_scale,
                scale_ceiling=scale_ceiling,
            )
        )

    def dynamic_asymmetric_quant(
        self,
        x: Array,
        *,
        dtype: DType = None,
        scale_dtype: DType = None,
        scale_floor: float | None = None,
        row_block_size: int | None = None,
        col_block_size: int | None = None,
        dst_type_max: float | None = None,
        zero_point_dtype: DType = None,
    ) -> tuple[Array, ...]:
        """Quantizes each block of the last two dimensions by its range, with a zero point.

        Args:
            x: the tensor to quantize.
            dtype: y's dtype. One of int8, int4, int4x8, hifloat8, float8_e4m3fn, float8_e5m2. By
                default int8.
            scale_dtype: scale's dtype; x is divided by the scale as rounded to it. One of float32,
                float16, bfloat16. By default float32.
            scale_floor: the least that a scale may be. By default 0.0.
            row_block_size: the rows in a block. By default 1.
            col_block_size: the columns in a block. By default 128.
            dst_type_max: for a float dtype, the range goes to plus and minus this; 0 means its
                largest value. By default 0.0.
            zero_point_dtype: float32 fits the codes to the range exactly, as torch_npu does. One of
                int8, float32. By default int8.

        Returns:
            y: the codes, in x's shape.
            scale: one for each block.
            zero_point: the code that stands for 0 in each block.
        """
        return tuple(
            self.run(
                "dynamic_asymmetric_quant",
                {"x": x},
                dtype=dtype,
                scale_dtype=scale_dtype,
                scale_floor=scale_floor,
                row_block_size=row_block_size,
                col_block_size=col_block_size,
                dst_type_max=dst_type_max,
                zero_point_dtype=zero_point_dtype,
            )
        )

    def dynamic_mx_quant(
        self,
        x: Array,
        *,
        dtype: DType = None,
        dst_type_max: float | None = None,
        axis: int | None = None,
        block_size: int | None = None,
        row_block_size: int | None = None,
        round_mode: str | None = None,
        max_low_bound: float | None = None,
    ) -> Quantized:
        """Quantizes blocks of 32 along one axis by powers of two (OCP Microscaling).

        Args:
            x: the tensor to quantize.
            dtype: y's dtype. One of float4_e2m1, float4_e1m2, float8_e4m3fn, float8_e5m2. By
                default float4_e2m1.
            dst_type_max: the bound of a scaled block; 0 selects the OCP rule. By default 0.0.
            axis: the axis that blocks run along. By default -1.
            block_size: the length of a block: a multiple of 32, up to 1024. By default 32.
            row_block_size: how many rows share each block's scale, along the last axis. By default
                1.
            round_mode: for 4-bit codes, round breaks ties away from zero, where rint goes to even.
                One of rint, round, floor. By default rint.
            max_low_bound: the least that the amax of a block other than zeros counts as. By default
                0.0.

        Returns:
            y: the codes, in x's shape.
            scale: float8_e8m0, in pairs: [..., ceil(N/64), 2] by default.
        """
        return Quantized(
            *self.run(
                "dynamic_mx_quant",
                {"x": x},
                dtype=dtype,
                dst_type_max=dst_type_max,
                axis=axis,
                block_size=block_size,
                row_block_size=row_block_size,
                round_mode=round_mode,
                max_low_bound=max_low_bound,
            )
        )

    def dynamic_quant(
        self,
        x: Array,
        smooth_scales: Array = None,
        group_index: Array = None,
        *,
        dtype: DType = None,
        scale_dtype: DType = None,
        scale_floor: float | None = None,
        dst_type_max: float | None = None,
    ) -> Quantized:
        """Quantizes each row by its own largest magnitude.

        Args:
            x: the tensor to quantize.
            smooth_scales: a factor for each column, applied first.
            group_index: the row after each group of rows; smooth_scales then has a row for each.
            dtype: y's dtype. One of int8, int4, int4x8, hifloat8, float8_e4m3fn, float8_e5m2. By
                default int8.
            scale_dtype: scale's dtype; x is divided by the scale as rounded to it. One of float32,
                float16, bfloat16. By default float32.
            scale_floor: the least that a scale may be. By default 0.0.
            dst_type_max: what the largest magnitude is scaled to; 0 means the dtype's largest
                value. By default 0.0.

        Returns:
            y: the codes, in x's shape.
            scale: one for each row.
        """
        return Quantized(
            *self.run(
                "dynamic_quant",
                {"x": x, "smooth_scales": smooth_scales, "group_index": group_index},
                dtype=dtype,
                scale_dtype=scale_dtype,
                scale_floor=scale_floor,
                dst_type_max=dst_type_max,
            )
        )

    def flat_quant(
        self,
        x: Array,
        kronecker_p1: Array,
        kronecker_p2: Array,
        group_list: Array = None,
        *,
        dtype: DType = None,
        clip_ratio: float | None = None,
        dst_type_max: float | None = None,
        group_list_type: int | None = None,
    ) -> Quantized:
        """Quantizes kronecker_p1 @ x[k] @ kronecker_p2 to four bits, token by token (FlatQuant).

        Args:
            x: the tokens, [K, M, N].
            kronecker_p1: the left matrix, [M, M], in x's dtype.
            kronecker_p2: the right matrix, [N, N], in x's dtype; for float4_e2m1, [0, 0] skips it.
            group_list: how many tokens are real; the rest get zeros.
            dtype: y's dtype; int32 means int4x8. One of int4, int4x8, int32, float4_e2m1. By
                default int4.
            clip_ratio: the share of the largest magnitude that maps to 7, in (0, 1]; acts on int4
                only, but is always checked. By default 1.0.
            dst_type_max: 0 for the OCP rule, or the bound of a scaled block, 6 to 12; acts on
                float4_e2m1 only, but is always checked. By default 0.0.
            group_list_type: 0: running totals; 1: counts; 2: (index, count) pairs. By default 0.

        Returns:
            y: the codes: [K, M, N], or [K, M*N] for float4_e2m1.
            scale: float32 [K], or float8_e8m0 [K, ceil(M*N/64), 2] for float4_e2m1.
        """
        return Quantized(
            *self.run(
                "flat_quant",
                {
                    "x": x,
                    "kronecker_p1": kronecker_p1,
                    "kronecker_p2": kronecker_p2,
                    "group_list": group_list,
                },
                dtype=dtype,
                clip_ratio=clip_ratio,
                dst_type_max=dst_type_max,
                group_list_type=group_list_type,
            )
        )

    def gram(self, x: Array, total: Array = None) -> Array:
        """Sums the product of each token with itself, for calibrated_quant.

        Args:
            x: a layer's inputs, [..., K].
            total: the sum so far.

        Returns:
            y: total + transpose(x) @ x, as float32 [K, K].
        """
        return self.run("gram", {"x": x, "total": total})[0]

    def cross(self, x: Array, wanted: Array, total: Array = None) -> Array:
        """Sums the product of each token with what is wanted of it, for calibrated_quant.

        Args:
            x: a layer's inputs, [..., K].
            wanted: a row for each token, [..., N].
            total: the sum so far.

        Returns:
            y: total + transpose(wanted) @ x, as float32 [N, K].
        """
        return self.run("cross", {"x": x, "wanted": wanted, "total": total})[0]

    def quant_matmul(
        self,
        x1: Array,
        x2: Array,
        scale: Array = None,
        offset: Array = None,
        pertoken_scale: Array = None,
        bias: Array = None,
        *,
        dtype: DType = None,
        transpose_x2: bool | None = None,
        group_m: int | None = None,
        group_n: int | None = None,
        group_k: int | None = None,
        x1_dtype: DType = None,
        x2_dtype: DType = None,
        scale_dtype: DType = None,
        pertoken_scale_dtype: DType = None,
    ) -> Array:
        """Multiplies quantized matrices: y = x1 @ x2 * scale * pertoken_scale + bias.

        Args:
            x1: the activations' codes, [..., M, K].
            x2: the weight's codes, [K, N] or one such matrix for each batch.
            scale: x2's: one, [N], those of blocks, or trans_quant_param's words.
            offset: the zero point of an int8 result: one, or [N].
            pertoken_scale: x1's: one, one for each row, or those of blocks.
            bias: [N]; an int32 one is added before the scales.
            dtype: y's dtype; int32 gives the plain sums. One of float32, float16, bfloat16, int8,
                int32, float8_e4m3fn, hifloat8. By default float32.
            transpose_x2: x2 is [N, K], as a checkpoint has it, and so are its blocks' scales. By
                default False.
            group_m: the rows of x1 in a block; 0 takes it from the shapes. By default 0.
            group_n: the columns of y in a block of x2; likewise. By default 0.
            group_k: a block's length along K; likewise, and for MX 32. By default 0.
            x1_dtype: what x1's uint8 bytes or int32 words really hold. One of int8, int4, int4x8,
                hifloat8, float8_e4m3fn, float8_e5m2, float4_e2m1, float4_e1m2.
            x2_dtype: what x2's hold. One of int8, int4, int4x8, hifloat8, float8_e4m3fn,
                float8_e5m2, float4_e2m1, float4_e1m2.
            scale_dtype: float8_e8m0 reads uint8 as MX scales. One of float8_e8m0.
            pertoken_scale_dtype: likewise. One of float8_e8m0.

        Returns:
            y: [..., M, N].
        """
        return self.run(
            "quant_matmul",
            {
                "x1": x1,
                "x2": x2,
                "scale": scale,
                "offset": offset,
                "pertoken_scale": pertoken_scale,
                "bias": bias,
            },
            dtype=dtype,
            transpose_x2=transpose_x2,
            group_m=group_m,
            group_n=group_n,
            group_k=group_k,
            x1_dtype=x1_dtype,
            x2_dtype=x2_dtype,
            scale_dtype=scale_dtype,
            pertoken_scale_dtype=pertoken_scale_dtype,
        )[0]

    def quantize(
        self,
        x: Array,
        scales: Array,
        zero_points: Array = None,
        *,
        dtype: DType,
        axis: int | None = None,
        div_mode: bool | None = None,
        sqrt_mode: bool | None = None,
        round_mode: str | None = None,
        format: str | None = None,
        check_finite: bool | None = None,
    ) -> Array:
        """Quantizes with given scales: y = encode(x / scales + zero_points).

        Args:
            x: the tensor to quantize.
            scales: one scale, or one for each index along axis.
            zero_points: one for each scale, added before rounding.
            dtype: y's dtype; in multiply mode int32 means int4x8. One of int8, uint8, int32, int4,
                int4x8, hifloat8, float8_e4m3fn, float8_e5m2.
            axis: the axis that scales runs along; by default 1, or -1 in multiply mode.
            div_mode: divide by the scales; false multiplies by them. By default True.
            sqrt_mode: in multiply mode, square the scales first. By default False.
            round_mode: how an integer output is rounded; round is to nearest even. One of round,
                floor, ceil, trunc. By default round.
            format: nz reads and writes Ascend's FRACTAL_NZ tiles, for 4-bit output. One of nd, nz.
                By default nd.
            check_finite: refuse a NaN or an infinity among the scales and offsets. By default True.

        Returns:
            y: the codes, in x's shape.
        """
        return self.run(
            "quantize",
            {"x": x, "scales": scales, "zero_points": zero_points},
            dtype=dtype,
            axis=axis,
            div_mode=div_mode,
            sqrt_mode=sqrt_mode,
            round_mode=round_mode,
            format=format,
            check_finite=check_finite,
        )[0]

    def trans_quant_param(
        self,
        scale: Array,
        offset: Array = None,
        *,
        round_mode: int | None = None,
        check_finite: bool | None = None,
    ) -> Array:
        """Packs scales and offsets into the 64-bit words that Ascend's matrix unit reads.

        Args:
            scale: the scales: [1], [n] or [g, n].
            offset: one offset, or one for each scale.
            round_mode: 0 truncates a scale to 19 bits; 1 rounds it to nearest even. By default 0.
            check_finite: refuse a NaN or an infinity among the scales and offsets. By default True.

        Returns:
            y: the packed words.
        """
        return self.run(
            "trans_quant_param",
            {"scale": scale, "offset": offset},
            round_mode=round_mode,
            check_finite=check_finite,
        )[0]


_here = Operators()
amax = _here.amax
calibrated_quant = _here.calibrated_quant
cross = _here.cross
dequantize = _here.dequantize
dtype_cast = _here.dtype_cast
dtype_cast_backward = _here.dtype_cast_backward
dynamic_asymmetric_quant = _here.dynamic_asymmetric_quant
dynamic_block_quant = _here.dynamic_block_quant
dynamic_mx_quant = _here.dynamic_mx_quant
dynamic_quant = _here.dynamic_quant
flat_quant = _here.flat_quant
gram = _here.gram
quant_matmul = _here.quant_matmul
quantize = _here.quantize
run = _here.run
trans_quant_param = _here.trans_quant_param
