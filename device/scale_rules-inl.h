// How scales are chosen and packed, written once for every device. Like tensor/codec-inl.h, which
// must come first, it is included in the namespace of each set of lane operations.
//
// An amax is the largest of some MagnitudeBits, seen as a float, so it is NaN if any value is.

// The code of a block's scale in `Scale`, a float input format or Float8E4M3. With zero points, the
// width of the block's range stands in for its amax.
template <class Scale>
QUANTD_LANE_FN Words BlockScaleCode(Floats amax, float dst_type_max, float scale_floor,
                                    float global_scale = 1) {
  const auto finite = Less(AsWords(amax), Splat(kInfinityBits));
  const Floats smallest =
      Select(Less(Splat(0U), AsWords(amax)), Splat(Scale::kSmallest), Splat(0.0F));
  const Floats quotient =
      Select(finite, amax, Splat(0.0F)) / Splat(dst_type_max) * Splat(global_scale);
  const Floats scale = Min(Max(Max(quotient, Splat(scale_floor)), smallest), Splat(Scale::kMax));
  return Cast<false>(Scale{}, Select(finite, scale, amax));
}

// The float32 code of a FlatQuant token's int4 scale.
QUANTD_LANE_FN Words FlatQuantScaleCode(Floats amax, float clip_ratio) {
  return Cast<false>(Float32{}, amax * Splat(clip_ratio) / Splat(Int4::kMax));
}

// The smallest code c with amax <= limit * 2^(c - 127), for `limit` from MxLimit.
QUANTD_LANE_FN Words MxScaleCode(Floats amax, float limit) {
  const Words bits = AsWords(amax);
  const Words limit_bits = AsWords(Splat(limit));
  // A subnormal is its bits times 2^-149, and converting those as an integer normalizes it.
  const auto subnormal = Less(bits, Splat(1U << 23));
  const Words normal = Select(subnormal, AsWords(FromInt32(bits)), bits);
  // The exponents' difference, plus one if amax has the greater fraction.
  const Words upper =
      ShiftRight<23>(normal + (Splat(kFractionMask) - (limit_bits & Splat(kFractionMask))));
  const Words lower = ShiftRight<23>(limit_bits) + Select(subnormal, Splat(149U), Splat(0U));
  const Words code = Min(Max(upper + Splat(127U), lower) - lower, Splat(254U));
  return Select(Less(bits, Splat(kInfinityBits)), Select(Less(bits, Splat(1U)), Splat(0U), code),
                Splat(Float8E8M0::kNaNCode));
}

// What an MX block's values are multiplied by: 2^(127 - code), or NaN, which encodes as zeros.
QUANTD_LANE_FN Floats MxMultiplier(Words code) {
  return Decode(Float8E8M0{}, (Splat(254U) - code) & Splat(0xFFU));
}

// The word that Ascend's matrix unit reads: a 19-bit scale, a 9-bit offset and a marker.
template <bool kRoundScale>
QUANTD_LANE_FN WordPair PackScale(Floats scale, Floats offset) {
  constexpr int kDropped = 13;
  Words kept = ShiftRight<kDropped>(AsWords(scale));
  if constexpr (kRoundScale) {
    const Words sign = ShiftRight<kDropped>(AsWords(scale) & Splat(kSignBit));
    kept = Select(Less(MagnitudeBits(scale), Splat(1U << 23)), sign,
                  RoundOffBits<kDropped>(AsWords(scale)));
  }
  const Floats clamped = Min(Max(offset, Splat(-256.0F)), Splat(255.0F));
  const Words offset_field = ToInt32(RoundToIntegral<Rounding::kNearest>(clamped)) & Splat(0x1FFU);
  return {ShiftLeft<kDropped>(kept), ShiftLeft<37 - 32>(offset_field) | Splat(1U << (46 - 32))};
}
