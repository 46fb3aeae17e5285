#include "client/cli/progress_bar.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "base/text.h"

namespace quantd::cli {
namespace {

constexpr absl::Duration kFirstDrawAfter = absl::Milliseconds(400);
constexpr absl::Duration kRedrawEvery = absl::Milliseconds(100);
constexpr int kBarColumns = 30;

}  // namespace

ProgressBar::ProgressBar(const Console& console, absl::Time now)
    : console_(console), next_draw_(now + kFirstDrawAfter) {}

void ProgressBar::Update(absl::string_view label, int64_t done_bytes, int64_t total_bytes,
                         absl::Time now) {
  const std::lock_guard lock(mutex_);
  if (console_.terminal_columns == 0 || now < next_draw_ || total_bytes == 0) return;
  next_draw_ = now + kRedrawEvery;
  const double fraction = std::min(1.0, static_cast<double>(done_bytes) / total_bytes);
  const std::string filled(static_cast<size_t>(fraction * kBarColumns), '#');
  std::string line = absl::StrFormat("%s %3d%% [%-*s] %s of %s", Printable(label),
                                     static_cast<int>(fraction * 100), kBarColumns, filled,
                                     FormatBytes(done_bytes), FormatBytes(total_bytes));
  // Covers the line before, and stays short of the last column, where a terminal wraps.
  drawn_columns_ =
      std::min<size_t>(std::max(drawn_columns_, line.size()), console_.terminal_columns - 1);
  line.resize(drawn_columns_, ' ');
  console_.err << '\r' + line << std::flush;
}

void ProgressBar::Erase() {
  const std::lock_guard lock(mutex_);
  if (drawn_columns_ == 0) return;
  console_.err << '\r' + std::string(drawn_columns_, ' ') + '\r' << std::flush;
  drawn_columns_ = 0;
}

}  // namespace quantd::cli
