#include "base/text.h"

#include <random>

#include "base/log.h"
#include "gtest/gtest.h"

namespace quantd {
namespace {

TEST(Printable, KeepsTextAndEscapesWhatCouldActOnATerminal) {
  constexpr struct {
    const char* why;
    const char* text;
    const char* printed;
  } kCases[] = {
      {"ASCII stays", "h.0.mlp \\ 'x'", "h.0.mlp \\ 'x'"},
      {"so does any script", "权重 é 🙂", "权重 é 🙂"},
      {"a new line could forge a log line", "a\nb", "a\\x0ab"},
      {"an escape could drive the terminal", "\x1b[2J", "\\x1b[2J"},
      {"so could its C1 form", "\xC2\x9B", "\\xc2\\x9b"},
      {"a right-to-left override reorders the line", "\xE2\x80\xAE", "\\xe2\\x80\\xae"},
      {"an overlong form hides a control", "\xE0\x80\x8A", "\\xe0\\x80\\x8a"},
      {"a surrogate is not UTF-8", "\xED\xA0\x80", "\\xed\\xa0\\x80"},
      {"nor is a cut character", "a\xE6\x9D", "a\\xe6\\x9d"},
  };
  for (const auto& [why, text, printed] : kCases) EXPECT_EQ(Printable(text), printed) << why;
}

TEST(Printable, LeavesItsOwnResultAlone) {
  std::mt19937 random(1);
  for (int i = 0; i < 2000; ++i) {
    std::string text(random() % 9, ' ');
    for (char& c : text) c = static_cast<char>(random());
    EXPECT_EQ(Printable(Printable(text)), Printable(text));
  }
}

TEST(Quote, CutsLongText) {
  EXPECT_EQ(Quote("x"), "'x'");
  EXPECT_EQ(Quote(std::string(100000, 'a')), "'" + std::string(200, 'a') + "...'");
}

TEST(SuggestName, OffersTheNearestOrElseAll) {
  const std::vector<absl::string_view> known = {"scales", "zero_points", "x"};
  EXPECT_EQ(SuggestName("scale", known), "did you mean 'scales'?");
  EXPECT_EQ(SuggestName("ZeroPoints", known), "did you mean 'zero_points'?");
  EXPECT_EQ(SuggestName("y", known), "use one of scales, zero_points, x");
  EXPECT_EQ(SuggestName("y", {}), "there are none");
}

TEST(FormatBytes, PicksTheUnit) {
  EXPECT_EQ(FormatBytes(1023), "1023 B");
  EXPECT_EQ(FormatBytes(1536), "1.5 KiB");
  EXPECT_EQ(FormatBytes(int64_t{3} << 30), "3.0 GiB");
  EXPECT_EQ(FormatBytes(INT64_MAX), "8.0 EiB");
}

TEST(Log, WritesOnePrintableLineForEachMessageAtItsLevelOrAbove) {
  testing::internal::CaptureStderr();
  Log(LogLevel::kInfo, "hidden");
  Log(LogLevel::kWarning, "op %s", "a\nerror {} forged");
  const std::string log = testing::internal::GetCapturedStderr();
  EXPECT_TRUE(log.ends_with(" warning op a\\x0aerror {} forged\n")) << log;
  EXPECT_EQ(log.find('\n'), log.size() - 1);
}

}  // namespace
}  // namespace quantd
