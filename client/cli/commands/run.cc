#include <algorithm>
#include <memory>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "base/errors.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "client/cli/command.h"
#include "client/cli/inputs.h"
#include "client/cli/op_schema.h"
#include "client/cli/progress_bar.h"
#include "io/json.h"
#include "io/safetensors.h"
#include "runtime/executor.h"

namespace quantd::cli::commands {
namespace {

constexpr Flag kOutput = {"--output", "FILE", "The safetensors file to write", "-o"};
constexpr Flag kAs = {"--as", "NAME=DTYPE", "Read an input's bytes as this dtype", "", true};
constexpr Flag kShape = {"--shape", "NAME=D0xD1x...", "Reshape an input", "", true};
constexpr Flag kFlags[] = {kOutput, kAs, kShape};

int64_t TotalBytes(absl::Span<const NamedSpec> tensors) {
  int64_t bytes = 0;
  for (const NamedSpec& tensor : tensors) bytes += tensor.spec.num_bytes();
  return bytes;
}

// Writes a call's results to a file that was made for `outputs`.
class FileSink final : public OutputSink {
 public:
  FileSink(absl::string_view op, absl::Span<const NamedSpec> outputs, SafetensorsWriter& writer,
           ProgressBar& progress)
      : op_(op), outputs_(outputs), writer_(writer), progress_(progress) {}

  absl::Status Open(absl::Span<const NamedSpec> outputs) override {
    if (outputs == outputs_) return absl::OkStatus();
    return absl::InternalError("the server's outputs are not those that it announced; run again");
  }

  absl::Status Write(size_t output, int64_t offset, absl::Cord bytes) override {
    written_ += bytes.size();
    progress_.Update(op_, written_, TotalBytes(outputs_));
    return writer_.Write(output, offset, bytes);
  }

  bool Rewind() override {
    for (size_t i = 0; i < outputs_.size(); ++i) writer_.Rewind(i);
    written_ = 0;
    return true;
  }

 private:
  absl::string_view op_;
  absl::Span<const NamedSpec> outputs_;
  SafetensorsWriter& writer_;
  ProgressBar& progress_;
  int64_t written_ = 0;
};

struct Report {
  std::string op;
  std::string file;
  std::vector<NamedSpec> inputs;
  std::vector<NamedSpec> outputs;
  RunSummary summary;
  absl::Duration time;
};

Json ReportJson(const Report& report) {
  return Json::Object({{"op", report.op},
                       {"file", report.file},
                       {"inputs", Json::ArrayOf(report.inputs, TensorJson)},
                       {"outputs", Json::ArrayOf(report.outputs, TensorJson)},
                       {"devices", Json::ArrayOf(report.summary.devices)},
                       {"seconds", absl::ToDoubleSeconds(report.time)},
                       {"server_seconds", absl::ToDoubleSeconds(report.summary.server_time)}});
}

std::string ReportText(const Report& report) {
  const auto describe = [](std::string* text, const NamedSpec& output) {
    absl::StrAppend(text, output.name, " ", ToString(output.spec));
  };
  const int64_t bytes_in = TotalBytes(report.inputs);
  const double seconds = std::max(absl::ToDoubleSeconds(report.time), 1e-6);
  const std::string devices = absl::StrJoin(report.summary.devices, ", ");
  return Printable(absl::StrCat(report.file, ": ", absl::StrJoin(report.outputs, ", ", describe))) +
         absl::StrFormat("\n%s in, %s out, %.3f s (%s/s)%s%s\n", FormatBytes(bytes_in),
                         FormatBytes(TotalBytes(report.outputs)), seconds,
                         FormatBytes(static_cast<int64_t>(bytes_in / seconds)),
                         devices.empty() ? "" : " on ", Printable(devices));
}

absl::Status CheckOutputPath(const std::string& path, const OpenInputs& open) {
  for (const std::shared_ptr<const File>& file : open.files) {
    if (!file->IsAt(path)) continue;
    return Invalid("-o %s would replace the input %s; name another file", Quote(path),
                   Quote(file->path()));
  }
  if (path == "-" || absl::EndsWith(path, ".npy") || absl::EndsWith(path, ".npz")) {
    return Invalid(
        "-o is %s, but the output is a safetensors file; name one, as in -o y.safetensors",
        Quote(path));
  }
  return absl::OkStatus();
}

// An input that must first be reordered on disk does so on its first read. That is best done before
// the server holds memory for the call.
absl::Status WarmUp(const Call& call) {
  for (const Input& input : call.inputs) {
    if (input.spec.num_bytes() > 0) QUANTD_RETURN_IF_ERROR(input.read(0, 1).status());
  }
  return absl::OkStatus();
}

absl::Status Run(Invocation& invocation) {
  const std::string path = invocation.flags.Get(kOutput);
  QUANTD_ASSIGN_OR_RETURN(const v1::OpSchema op,
                          FetchOp(invocation.connection, invocation.operands.front()));
  if (path.empty()) return Invalid("no output file is given; add -o FILE.safetensors");

  ProgressBar progress(invocation.console);
  const ReorderOptions reorder = {
      .scratch_directory = DirectoryOf(path),
      .on_progress = [&](int64_t done, int64_t all) { progress.Update("reordering", done, all); }};
  const InputWords words = {.inputs = absl::MakeConstSpan(invocation.operands).subspan(1),
                            .dtypes = invocation.flags.All(kAs),
                            .shapes = invocation.flags.All(kShape)};
  QUANTD_ASSIGN_OR_RETURN(OpenInputs open, OpenAllInputs(op, words, reorder, invocation.console));
  QUANTD_RETURN_IF_ERROR(CheckOutputPath(path, open));
  const Call call = {.op = op.name(),
                     .inputs = std::move(open.inputs),
                     .attributes = invocation.attributes,
                     .device = invocation.connection.device()};

  Report report = {.op = op.name(), .file = path};
  for (const Input& input : call.inputs) report.inputs.push_back({input.name, input.spec});
  QUANTD_ASSIGN_OR_RETURN(const Executor* executor, invocation.connection.executor());
  QUANTD_ASSIGN_OR_RETURN(report.outputs, executor->Infer(call));
  QUANTD_ASSIGN_OR_RETURN(const auto writer, SafetensorsWriter::Create(path, report.outputs));

  const absl::Time start = absl::Now();
  QUANTD_RETURN_IF_ERROR(WarmUp(call));
  FileSink sink(call.op, report.outputs, *writer, progress);
  QUANTD_ASSIGN_OR_RETURN(report.summary, executor->Run(call, sink));
  report.time = absl::Now() - start;
  for (const auto& file : open.files) QUANTD_RETURN_IF_ERROR(file->CheckUnchanged());
  QUANTD_RETURN_IF_ERROR(writer->Commit());

  progress.Erase();
  invocation.Print(ReportJson(report), ReportText(report));
  return absl::OkStatus();
}

}  // namespace

extern constexpr Command run = {
    .name = "run",
    .usage = "OP NAME=FILE[:TENSOR]... [--ATTRIBUTE VALUE]... -o OUT.safetensors",
    .summary = "Run an operator on tensor files",
    .flags = kFlags,
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .calls_op = true,
    .details =
        "An input is a safetensors or .npy file, or a literal such as scales=0.02 or "
        "group_list=4,4.\n"
        "`quantctl ops` lists the operators, and `quantctl run OP --help` describes one.\n",
    .run = Run,
};

}  // namespace quantd::cli::commands
