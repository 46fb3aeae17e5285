#include "device/launch_kind.h"

#include "absl/strings/str_cat.h"

namespace quantd {
namespace {

template <class C>
std::string Named(const char* what, const C& c) {
  return absl::StrCat(what, " ", NameOf(FormatDType(c.x)), " to ", NameOf(FormatDType(c.y)));
}

std::string KindOf(const Quantize& c) {
  constexpr const char* kRoundings[] = {"", ", floor", ", ceil", ", trunc"};
  return absl::StrCat(Named("quantize", c),
                      c.scaling == Scaling::kDivide ? ", dividing" : ", multiplying",
                      kRoundings[static_cast<int>(c.rounding)], c.nz ? ", NZ" : "");
}

std::string KindOf(const Convert& c) { return Named(c.saturate ? "saturating cast" : "cast", c); }
std::string KindOf(const PackScales& c) {
  return c.round_scale ? "pack scales, rounded" : "pack scales";
}
std::string KindOf(const FlatQuant& c) { return Named("FlatQuant", c); }

std::string KindOf(const BlockQuantize& c) {
  const bool by_rows = c.grid.block_rows == 1 && c.grid.blocks_per_band == 1;
  return absl::StrCat(Named(by_rows ? "quantize rows of" : "quantize blocks of", c), ", ",
                      NameOf(c.scale), " scales");
}

std::string KindOf(const BlockDequantize& c) { return Named("dequantize blocks of", c); }
std::string KindOf(const ChannelDequantize& c) { return Named("dequantize", c); }
std::string KindOf(const MxQuantize& c) { return Named("quantize MX blocks of", c); }
std::string KindOf(const MxDequantize& c) { return Named("dequantize MX blocks of", c); }

}  // namespace

std::string LaunchKind(const Computation& computation) {
  return std::visit([](const auto& c) { return KindOf(c); }, computation);
}

}  // namespace quantd
