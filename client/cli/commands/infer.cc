#include <utility>

#include "base/errors.h"
#include "base/status_macros.h"
#include "base/table.h"
#include "base/text.h"
#include "client/cli/command.h"
#include "client/cli/operands.h"
#include "io/json.h"
#include "runtime/executor.h"
#include "tensor/parse_dtype.h"

namespace quantd::cli::commands {
namespace {

constexpr absl::string_view kExample = "x=bfloat16:4096x8192";

absl::StatusOr<TensorSpec> ParseSpec(const std::string& text) {
  const size_t colon = text.find(':');
  if (colon == std::string::npos) {
    return Invalid("%s is not DTYPE:SHAPE; write it as in %s", Quote(text), kExample);
  }
  TensorSpec spec;
  QUANTD_ASSIGN_OR_RETURN(spec.dtype, ParseDType(text.substr(0, colon)));
  QUANTD_ASSIGN_OR_RETURN(spec.shape, ParseShape(text.substr(colon + 1)));
  return spec;
}

absl::Status Infer(Invocation& invocation) {
  Call call = {.op = invocation.operands.front(),
               .attributes = invocation.attributes,
               .device = invocation.connection.device()};
  QUANTD_ASSIGN_OR_RETURN(
      const std::vector<Assignment> inputs,
      ParseAssignments(absl::MakeConstSpan(invocation.operands).subspan(1), kExample));
  for (const auto& [name, text] : inputs) {
    absl::StatusOr<TensorSpec> spec = ParseSpec(text);
    if (!spec.ok()) return WithContext(name, spec.status());
    call.inputs.push_back({name, *std::move(spec)});
  }
  QUANTD_ASSIGN_OR_RETURN(const Executor* executor, invocation.connection.executor());
  QUANTD_ASSIGN_OR_RETURN(const std::vector<NamedSpec> outputs, executor->Infer(call));

  Table table;
  for (const auto& [name, spec] : outputs) {
    table.Add({name, NameOf(spec.dtype), ToString(spec.shape), FormatBytes(spec.num_bytes())});
  }
  invocation.Print(Json::Object({{"outputs", Json::ArrayOf(outputs, TensorJson)}}),
                   table.ToString());
  return absl::OkStatus();
}

}  // namespace

extern constexpr Command infer = {
    .name = "infer",
    .usage = "OP NAME=DTYPE:D0xD1x... [--ATTRIBUTE VALUE]...",
    .summary = "Check a call and show its outputs' dtypes and shapes, with no data",
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .calls_op = true,
    .details = "An input is written as in x=bfloat16:4096x8192, or x=float32: for a scalar.\n",
    .run = Infer,
};

}  // namespace quantd::cli::commands
