// How scales are chosen and packed, written once for every device. Like tensor/codec-inl.h, which
// must come first, it is included in the namespace of each set of lane operations.
//
// An amax is the largest of some MagnitudeBits, seen as a float, so it is NaN if any value is.

// The code of a block's scale in `Scale`, a float input format or Float8E4M3. With zero points, the
// width of the block's range stands in for its amax.
template <class Scale>
QUANTD_LANE_FN Words BlockScaleCode(Floats amax, float dst_type_max, float scale_floor,
                                    float global_scale = 1, float scale_ceiling = Scale::kMax) {
  const auto finite = Less(AsWords(amax), Splat(kInfinityBits));
  const Floats smallest =
      Select(Less(Splat(0U), AsWords(amax)), Splat(Scale::kSmallest), Splat(0.0F));
  const Floats quotient =
      Select(finite, amax, Splat(0.0F)) / Splat(dst_type_max) * Splat(global_scale);
  const Floats largest = Min(Splat(scale_ceiling), Splat(Scale::kMax));
  const Floats scale = Max(Min(Max(quotient, Splat(scale_floor)), largest), smallest);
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

// Raises an amax to `floor`, unless it is 0. Magnitudes order as their bits do, with NaN last.
QUANTD_LANE_FN Floats RaisedAmax(Floats amax, float floor) {
  const Words bits = AsWords(amax);
  return AsFloats(Select(Less(Splat(0U), bits), Max(bits, AsWords(Splat(floor))), bits));
}

// What an MX block's values are multiplied by: 2^(127 - code), or NaN, which encodes as zeros.
QUANTD_LANE_FN Floats MxMultiplier(Words code) {
  return Decode(Float8E8M0{}, (Splat(254U) - code) & Splat(0xFFU));
}

inline constexpr int kDroppedScaleBits = 13;

// The word that Ascend's matrix unit reads: a 19-bit scale, a 9-bit offset and a marker.
template <bool kRoundScale>
QUANTD_LANE_FN WordPair PackScale(Floats scale, Floats offset) {
  Words kept = ShiftRight<kDroppedScaleBits>(AsWords(scale));
  if constexpr (kRoundScale) {
    const Words sign = ShiftRight<kDroppedScaleBits>(AsWords(scale) & Splat(kSignBit));
    kept = Select(Less(MagnitudeBits(scale), Splat(1U << 23)), sign,
                  RoundOffBits<kDroppedScaleBits>(AsWords(scale)));
  }
  const Floats clamped = Min(Max(ZeroIfNaN(offset), Splat(-256.0F)), Splat(255.0F));
  const Words offset_field = ToInt32(RoundToIntegral<Rounding::kNearest>(clamped)) & Splat(0x1FFU);
  return {ShiftLeft<kDroppedScaleBits>(kept),
          ShiftLeft<37 - 32>(offset_field) | Splat(1U << (46 - 32))};
}

// The scale in the low half of such a word, and the offset in its high half.
QUANTD_LANE_FN Floats UnpackScale(Words low) {
  return AsFloats(ShiftLeft<kDroppedScaleBits>(ShiftRight<kDroppedScaleBits>(low)));
}

QUANTD_LANE_FN Floats UnpackOffset(Words high) {
  const Words field = ShiftRight<37 - 32>(high) & Splat(0x1FFU);
  return FromInt32((field ^ Splat(0x100U)) - Splat(0x100U));
}
