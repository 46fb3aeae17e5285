#include "device/ascend/cann/acl.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "tensor/formats.h"

namespace quantd::ascend {
namespace {

using enum DType;
using enum absl::StatusCode;

constexpr int32_t kUndefinedType = -1;
constexpr std::pair<DType, int32_t> kAclTypes[] = {
    {kFloat32, 0},    {kFloat16, 1},     {kInt8, 2},        {kInt32, 3},       {kUint8, 4},
    {kInt16, 6},      {kUint16, 7},      {kUint32, 8},      {kInt64, 9},       {kUint64, 10},
    {kFloat64, 11},   {kBool, 12},       {kComplex64, 16},  {kBFloat16, 27},   {kInt4, 29},
    {kHiFloat8, 34},  {kFloat8E5M2, 35}, {kFloat8E4M3, 36}, {kFloat8E8M0, 37}, {kFloat4E2M1, 40},
    {kFloat4E1M2, 41}};

struct Meaning {
  AclCode first;
  AclCode last;
  absl::StatusCode status;
  const char* text;
};

constexpr Meaning kMeanings[] = {
    {100039, 100039, kUnimplemented, "a link-only stub library; take it off LD_LIBRARY_PATH"},
    {161001, 161002, kUnimplemented, "arguments refused"},
    {561001, 561002, kUnimplemented, "shapes refused"},
    {561003, 561003, kUnimplemented, "no kernel; install this chip's ops package"},
    {561112, 561112, kUnimplemented, "no kernel package; install this chip's ops package"},
    {561107, 561107, kUnimplemented, "no kernels found; set ASCEND_OPP_PATH"},
    {200001, 200001, kUnimplemented, "not supported"},
    {207000, 207000, kUnimplemented, "not supported"},
    // These may hide a fault. If so, the wait on the stream that follows reports it.
    {361001, 361001, kUnimplemented, "a runtime call failed, or the operator is for another chip"},
    {561000, 561000, kUnimplemented, "an operator's internal error"},
    {561103, 561103, kUnimplemented, "an operator's internal error"},

    {200000, 200000, kResourceExhausted, "out of memory"},
    {207001, 207001, kResourceExhausted, "out of memory"},
    {207018, 207018, kResourceExhausted, "out of memory"},

    {507046, 507046, kDeadlineExceeded, "the work did not finish in time"},

    {507011, 507018, kInternal, "a kernel faulted"},
    {507034, 507036, kInternal, "a kernel faulted"},
    {507042, 507045, kInternal, "a kernel faulted"},

    {207004, 207004, kUnavailable, "no device"},
    {507010, 507010, kUnavailable, "the device is lost"},
    {507033, 507033, kUnavailable, "the device did not start"},
    {507053, 507056, kUnavailable, "the device's memory or link failed"},
    {507899, 507899, kUnavailable, "the driver failed"},
    {507901, 507901, kUnavailable, "the device is lost"},
};

}  // namespace

int32_t AclTypeOf(DType dtype) {
  for (const auto& [ours, theirs] : kAclTypes) {
    if (ours == FormatDType(dtype)) return theirs;
  }
  return kUndefinedType;
}

absl::Status AclError(absl::string_view function, AclCode code, absl::string_view explanation) {
  absl::StatusCode status = kInternal;
  std::string message = absl::StrCat(function, " returned ", code);
  for (const Meaning& meaning : kMeanings) {
    if (code < meaning.first || code > meaning.last) continue;
    status = meaning.status;
    absl::StrAppend(&message, " (", meaning.text, ")");
  }
  if (!explanation.empty()) absl::StrAppend(&message, ": ", explanation);
  return {status, message};
}

}  // namespace quantd::ascend
