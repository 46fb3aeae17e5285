#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/status_macros.h"
#include "base/table.h"
#include "base/text.h"
#include "client/cli/command.h"
#include "io/json.h"
#include "io/tensor_file.h"

namespace quantd::cli::commands {
namespace {

Json StoredTensorJson(const StoredTensor& tensor) {
  return Json::Object({{"name", tensor.name},
                       {"dtype", tensor.dtype ? NameOf(*tensor.dtype) : Json()},
                       {"shape", Json::ArrayOf(tensor.shape)},
                       {"bytes", tensor.size},
                       {"offset", tensor.offset},
                       {"stored_dtype", tensor.stored_dtype},
                       {"fortran_order", tensor.fortran_order}});
}

Json FileJson(const TensorFile& file) {
  return Json::Object(
      {{"format", std::string(file.format)},
       {"tensors", Json::ArrayOf(file.tensors, StoredTensorJson)},
       {"metadata", Json::Object(Json::Members(file.metadata.begin(), file.metadata.end()))}});
}

std::string RemarksOn(const StoredTensor& tensor) {
  std::vector<absl::string_view> remarks;
  if (!tensor.dtype) {
    remarks.emplace_back(tensor.untyped ? "untyped: name its dtype with --as"
                                        : "a dtype that Quantd lacks");
  }
  if (tensor.big_endian) remarks.emplace_back("big-endian");
  if (tensor.fortran_order) remarks.emplace_back("Fortran order");
  return absl::StrJoin(remarks, ", ");
}

std::string FileText(const TensorFile& file) {
  Table tensors;
  int64_t bytes = 0;
  for (const StoredTensor& tensor : file.tensors) {
    tensors.Add({tensor.name.empty() ? "(unnamed)" : tensor.name,
                 tensor.dtype ? NameOf(*tensor.dtype) : tensor.stored_dtype, ToString(tensor.shape),
                 FormatBytes(tensor.size), RemarksOn(tensor)});
    bytes += tensor.size;
  }
  std::string text =
      absl::StrCat(tensors.ToString(), file.format, ", ", file.tensors.size(),
                   file.tensors.size() == 1 ? " tensor, " : " tensors, ", FormatBytes(bytes), "\n");
  for (const auto& [key, value] : file.metadata) {
    absl::StrAppend(&text, "metadata ", Quote(key), ": ", Quote(value), "\n");
  }
  return text;
}

absl::Status Inspect(Invocation& invocation) {
  const TensorPath path = SplitTensorPath(invocation.operands.front());
  QUANTD_ASSIGN_OR_RETURN(TensorFile file, TensorFile::Open(path.file));
  if (path.tensor) {
    QUANTD_ASSIGN_OR_RETURN(StoredTensor tensor, file.Find(path.tensor));
    file.tensors = {std::move(tensor)};
  }
  invocation.Print(FileJson(file), FileText(file));
  return absl::OkStatus();
}

}  // namespace

extern constexpr Command inspect = {
    .name = "inspect",
    .usage = "FILE[:TENSOR]",
    .summary = "List the tensors of a safetensors or .npy file",
    .min_operands = 1,
    .max_operands = 1,
    .run = Inspect,
};

}  // namespace quantd::cli::commands
