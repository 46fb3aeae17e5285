#include "base/log.h"

#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "base/math.h"
#include "base/text.h"
#include "spdlog/logger.h"
#include "spdlog/sinks/base_sink.h"
#include "spdlog/sinks/stdout_color_sinks.h"

namespace quantd {
namespace {

constexpr size_t kUsualLineBytes = 320;
constexpr const char* kTextPattern = "%Y-%m-%dT%H:%M:%S.%e%z %^%l%$ %v";

spdlog::level::level_enum SpdlogLevel(LogLevel level) {
  constexpr spdlog::level::level_enum kLevels[] = {spdlog::level::debug, spdlog::level::info,
                                                   spdlog::level::warn, spdlog::level::err};
  return kLevels[static_cast<int>(level)];
}

spdlog::logger& Logger() {
  // Never destroyed, since other threads may log while the process exits.
  static spdlog::logger* const logger = [] {
    auto* created =
        new spdlog::logger("quantd", std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
    created->set_pattern(kTextPattern);
    created->set_level(spdlog::level::warn);
    return created;
  }();
  return *logger;
}

LogFormat log_format = LogFormat::kText;

// Gathers lines for a thread that writes them to standard error. spdlog's own asynchronous logger
// would do, except that a process cannot exit while its thread is stuck in a write.
class BackgroundSink final : public spdlog::sinks::base_sink<std::mutex> {
 public:
  [[noreturn]] void WriteForever() {
    while (true) {
      std::unique_lock lock(mutex_);
      has_lines_.wait(lock, [this] { return !lines_.empty(); });
      const std::string lines = std::exchange(lines_, {});
      const int64_t dropped = std::exchange(dropped_, 0);
      lock.unlock();
      if (dropped > 0)
        Log(LogLevel::kWarning, "%d lines were not logged: the log is read too slowly", dropped);
      for (absl::string_view rest = lines; !rest.empty();) {
        const size_t written = WriteSome(rest);
        rest.remove_prefix(written);
        const std::lock_guard progress_lock(mutex_);
        unwritten_bytes_ -= written;
        progress_.notify_all();
      }
    }
  }

  void Await(absl::Duration timeout) {
    std::unique_lock lock(mutex_);
    progress_.wait_for(lock, absl::ToChronoMilliseconds(timeout),
                       [this] { return unwritten_bytes_ == 0; });
  }

 private:
  static constexpr size_t kMostUnwrittenBytes = 8 * kMiB;

  // Returns how much of `lines` is dealt with. Whole lines of up to PIPE_BUF are not mixed with
  // another process's. If the reader has gone, all are given up.
  static size_t WriteSome(absl::string_view lines) {
    const size_t size = std::min<size_t>(lines.substr(0, PIPE_BUF).rfind('\n'), PIPE_BUF - 1) + 1;
    pollfd writable = {STDERR_FILENO, POLLOUT};
    poll(&writable, 1, -1);
    const ssize_t written = write(STDERR_FILENO, lines.data(), std::min(size, lines.size()));
    if (written >= 0) return written;
    return errno == EAGAIN || errno == EINTR ? 0 : lines.size();
  }

  void sink_it_(const spdlog::details::log_msg& message) override {
    if (unwritten_bytes_ >= kMostUnwrittenBytes && !lines_.empty()) {
      ++dropped_;
      return;
    }
    spdlog::memory_buf_t line;
    formatter_->format(message, line);
    lines_.append(line.data(), line.size());
    unwritten_bytes_ += line.size();
    has_lines_.notify_one();
  }

  void flush_() override {}

  std::condition_variable has_lines_;
  std::condition_variable progress_;
  std::string lines_;
  size_t unwritten_bytes_ = 0;  // Those in `lines_`, and those that the thread has taken.
  int64_t dropped_ = 0;
};

BackgroundSink* background_sink = nullptr;

// Once text is printable, JSON has only these two characters to escape.
std::string InQuotes(absl::string_view text) {
  return absl::StrCat("\"", absl::StrReplaceAll(Printable(text), {{"\\", "\\\\"}, {"\"", "\\\""}}),
                      "\"");
}

bool IsOneWord(absl::string_view text) {
  return absl::c_all_of(
      text, [](char c) { return absl::ascii_isgraph(c) && c != '"' && c != '\\' && c != '='; });
}

void AppendField(std::string& line, const LogField& field) {
  const auto* text = std::get_if<absl::string_view>(&field.value);
  if (text != nullptr && text->empty()) return;
  const bool is_json = log_format == LogFormat::kJson;
  line.append(is_json ? ",\"" : " ").append(field.name.data(), field.name.size());
  line.append(is_json ? "\":" : "=");
  if (const auto* number = std::get_if<int64_t>(&field.value)) {
    absl::StrAppend(&line, *number);
  } else if (const auto* time = std::get_if<absl::Duration>(&field.value)) {
    const int64_t micros = absl::ToInt64Microseconds(*time);
    absl::StrAppend(&line, micros / 1'000'000, ".", absl::Dec(micros % 1'000'000, absl::kZeroPad6));
  } else if (!is_json && IsOneWord(*text)) {
    line.append(text->data(), text->size());
  } else {
    line.append(InQuotes(*text));
  }
}

}  // namespace

void SetLogLevel(LogLevel least) { Logger().set_level(SpdlogLevel(least)); }

void SetLogFormat(LogFormat format) {
  log_format = format;
  Logger().set_pattern(format == LogFormat::kJson
                           ? R"({"time":"%Y-%m-%dT%H:%M:%S.%e%z","level":"%l",%v})"
                           : kTextPattern);
}

void LogInBackground() {
  const auto sink = std::make_shared<BackgroundSink>();
  background_sink = sink.get();
  Logger().sinks() = {sink};
  SetLogFormat(log_format);
  std::thread(&BackgroundSink::WriteForever, sink).detach();
}

void FlushLog(absl::Duration timeout) {
  if (background_sink != nullptr) background_sink->Await(timeout);
}

bool IsLogged(LogLevel level) { return Logger().should_log(SpdlogLevel(level)); }

void LogLine(LogLevel level, absl::string_view line) { LogEvent(level, absl::Now(), line, {}); }

void LogEvent(LogLevel level, absl::Time time, absl::string_view message,
              absl::Span<const LogField> fields) {
  const bool is_json = log_format == LogFormat::kJson;
  std::string line = is_json ? "\"message\":" + InQuotes(message) : Printable(message);
  line.reserve(kUsualLineBytes);
  for (const LogField& field : fields) AppendField(line, field);
  Logger().log(absl::ToChronoTime(time), {}, SpdlogLevel(level), spdlog::string_view_t(line));
}

}  // namespace quantd
