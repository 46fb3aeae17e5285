// The 4-bit floats' other roundings, written once for every device. Like tensor/codec-inl.h, which
// must come first, it is included in the namespace of a set of lane operations.

// Returns a value that encoding, which rounds to nearest even, takes to the code that `rounding`
// asks for. That is kTiesAway or kFloor.
template <MiniFloatFormat Format>
  requires(Format::kBits == 4)
QUANTD_LANE_FN Floats Directed(Format, Floats x, Rounding rounding) {
  // A tie's last bit is 0, so setting that moves it outwards, and no other value past it.
  if (rounding == Rounding::kTiesAway) return AsFloats(AsWords(x) | Splat(1U));
  const Words binade = Max(AsWords(x) & Splat(kInfinityBits), Splat(Format::kRebias + (1U << 23)));
  const Floats step = AsFloats(binade - Splat(Format::kFractionBits << 23));
  return RoundToIntegral<Rounding::kFloor>(x / step) * step;
}
