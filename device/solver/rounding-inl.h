// The solver's inner loops, written once for every device. Each lane tries another scale on the
// same weights. Like device/scale_rules-inl.h, which must come first, it is included in the
// namespace of each set of lane operations. Those must also have MulAdd.

// A scale and a zero point in each lane.
struct Candidate {
  Words code;
  Floats step;  // What one unit of a weight's code is worth.
  Floats zero_point;
};

QUANTD_LANE_FN Floats StepOf(const solver::Scales& scales, Words code) {
  const Floats scale = scales.dtype == DType::kBFloat16     ? Decode(BFloat16{}, code)
                       : scales.dtype == DType::kFloat16    ? Decode(Float16{}, code)
                       : scales.dtype == DType::kFloat8E4M3 ? Decode(Float8E4M3{}, code)
                       : scales.dtype == DType::kFloat8E8M0 ? Decode(Float8E8M0{}, code)
                                                            : Decode(Float32{}, code);
  return scale / Splat(scales.global_scale);
}

QUANTD_LANE_FN Words ScaleCodeOf(const solver::Scales& s, Floats amax) {
  switch (s.dtype) {
    case DType::kBFloat16:
      return BlockScaleCode<BFloat16>(amax, s.dst_type_max, s.floor, s.global_scale);
    case DType::kFloat16:
      return BlockScaleCode<Float16>(amax, s.dst_type_max, s.floor, s.global_scale);
    case DType::kFloat8E4M3:
      return BlockScaleCode<Float8E4M3>(amax, s.dst_type_max, s.floor, s.global_scale);
    case DType::kFloat8E8M0:
      return MxScaleCode(amax, s.dst_type_max);
    default:
      return BlockScaleCode<Float32>(amax, s.dst_type_max, s.floor, s.global_scale);
  }
}

// For a block that reaches `height` above zero and `depth` below it.
template <class Format>
QUANTD_LANE_FN Candidate CandidateFor(const solver::Scales& scales, float height, float depth,
                                      Floats height_factor, Floats depth_factor) {
  const Floats largest = Splat(Float32::kMax);
  if constexpr (IntegerFormat<Format>) {
    if (scales.zero_points) {
      const Floats below = Splat(depth) * depth_factor;
      const Words code = ScaleCodeOf(scales, Min(Splat(height) * height_factor + below, largest));
      const Floats step = StepOf(scales, code);
      return {code, step, Decode(Format{}, Encode(Format{}, Splat(Format::kMin) + below / step))};
    }
  }
  const Floats amax = Max(Splat(height), Splat(depth)) * AsFloats(MagnitudeBits(height_factor));
  const Words sign =
      Select(Less(height_factor, Splat(0.0F)), Splat(1U << (8 * scales.code_bytes - 1)), Splat(0U));
  const Words code = ScaleCodeOf(scales, Min(amax, largest)) | sign;
  return {code, StepOf(scales, code), Splat(0.0F)};
}

template <class Format>
QUANTD_LANE_FN Words CodeOf(const Candidate& candidate, Floats x) {
  return Encode(Format{}, x / candidate.step + candidate.zero_point);
}

template <class Format>
QUANTD_LANE_FN Floats ValueOf(const Candidate& candidate, Words code) {
  return (Decode(Format{}, code) - candidate.zero_point) * candidate.step;
}

// The weighted squares of the errors of rounding one row of a block to nearest.
template <class Format>
QUANTD_LANE_FN Floats LossOfNearest(const Candidate& candidate, const float* weights,
                                    const float* importance, int64_t count) {
  Floats loss = Splat(0.0F);
  for (int64_t i = 0; i < count; ++i) {
    const Floats weight = Splat(weights[i]);
    const Floats error = weight - ValueOf<Format>(candidate, CodeOf<Format>(candidate, weight));
    loss = MulAdd(error * Splat(importance[i]), error, loss);
  }
  return loss;
}

// Rounds one row of a panel under each of `kWays` candidates, whose sums a processor can overlap.
// `errors` gets each target less its rounded value, with `kStride` entries to a column.
template <class Format, int kWays, int kStride>
QUANTD_LANE_FN void RoundWithFeedback(const Candidate* candidates, const float* targets, int width,
                                      const float* factor, Floats* errors, Floats* losses) {
  for (int way = 0; way < kWays; ++way) losses[way] = Splat(0.0F);
  for (int column = width - 1; column >= 0; --column) {
    const float* const feedback = factor + int64_t{column} * solver::kWidestPanel;
    Floats sums[kWays];
    QUANTD_UNROLL
    for (int way = 0; way < kWays; ++way) sums[way] = Splat(0.0F);
    for (int done = width - 1; done > column; --done) {
      QUANTD_UNROLL
      for (int way = 0; way < kWays; ++way)
        sums[way] = MulAdd(errors[done * kStride + way], Splat(feedback[done]), sums[way]);
    }
    const Floats target = Splat(targets[column]);
    const Floats inverse_pivot = Splat(1 / feedback[column]);
    QUANTD_UNROLL
    for (int way = 0; way < kWays; ++way) {
      const Floats wanted = MulAdd(sums[way], inverse_pivot, target);
      const Floats value =
          ValueOf<Format>(candidates[way], CodeOf<Format>(candidates[way], wanted));
      const Floats cost = (wanted - value) * Splat(feedback[column]);
      losses[way] = MulAdd(cost, cost, losses[way]);
      errors[column * kStride + way] = target - value;
    }
  }
}
