// The functions of CANN that Quantd calls, each declared and looked up in one place.
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "device/ascend/cann/acl.h"
#include "device/ascend/cann/libraries.h"
#include "device/ascend/cann/release.h"

namespace quantd::ascend {

struct Symbol {
  const char* name = nullptr;
  void* address = nullptr;
};

template <class Signature>
struct Function {
  explicit Function(Symbol symbol)
      : name(symbol.name), call(reinterpret_cast<Signature*>(symbol.address)) {}
  explicit operator bool() const { return call != nullptr; }

  const char* name;
  Signature* call;
};

// An operator after its first phase. If `code` is 0, the executor must be launched or destroyed,
// once and on the same thread.
struct Planned {
  Function<AclCode(void* workspace, uint64_t size, AclExecutor*, AclStream)> launch;
  AclCode code = 0;
  uint64_t workspace_bytes = 0;
  AclExecutor* executor = nullptr;
};

// An aclnn operator, which this CANN may lack.
template <class... Parameters>
class Operator {
 public:
  Operator(const Libraries& libraries, const char* name)
      : plan_({name, libraries.Find(std::string(name) + "GetWorkspaceSize")}),
        launch_({name, libraries.Find(name)}) {}

  explicit operator bool() const { return plan_ && launch_; }
  const char* name() const { return launch_.name; }

  Planned Plan(Parameters... arguments) const {
    Planned planned = {launch_};
    planned.code = plan_.call(arguments..., &planned.workspace_bytes, &planned.executor);
    return planned;
  }

 private:
  Function<AclCode(Parameters..., uint64_t*, AclExecutor**)> plan_;
  decltype(Planned::launch) launch_;
};

// CANN, loaded and initialized. Thread-safe.
class Cann {
  using In = const AclTensor*;
  using Out = AclTensor*;

  // Before the functions, whose initializers use them.
  const Libraries libraries_;
  std::vector<const char*> missing_;
  std::string version_;
  Release release_ = Release::k8_5;

 public:
  // A process has one at a time, which ends CANN when its last owner lets go.
  static absl::StatusOr<std::shared_ptr<const Cann>> Load();

  // That of the operators' package, such as "9.1.0". It is empty if CANN does not say.
  const std::string& version() const { return version_; }
  Release release() const { return release_; }

  // Call it on the thread that got `code`, which holds CANN's explanation.
  absl::Status Check(absl::string_view function, AclCode code) const;

  template <class Signature, class... Arguments>
  absl::Status Call(const Function<Signature>& function, Arguments... arguments) const {
    return Check(function.name, function.call(arguments...));
  }

  Function<AclCode(const char* configuration)> init{Require("aclInit")};
  Function<AclCode()> finalize{Require("aclFinalize")};
  Function<const char*()> recent_error{Require("aclGetRecentErrMsg")};
  Function<AclCode(char* package, char* version)> package_version{Optional("aclsysGetVersionStr")};
  Function<const char*()> soc_name{Require("aclrtGetSocName")};
  Function<AclCode(uint32_t*)> device_count{Require("aclrtGetDeviceCount")};
  Function<AclCode(int32_t)> set_device{Require("aclrtSetDevice")};
  Function<AclCode(int32_t)> reset_device{Require("aclrtResetDevice")};
  Function<AclCode(AclOverflow)> set_overflow_mode{Optional("aclrtSetDeviceSatMode")};

  Function<AclCode(AclContext*, int32_t device)> create_context{Require("aclrtCreateContext")};
  Function<AclCode(AclContext)> set_context{Require("aclrtSetCurrentContext")};
  Function<AclCode(AclContext)> destroy_context{Require("aclrtDestroyContext")};
  Function<AclCode(AclStream*)> create_stream{Require("aclrtCreateStream")};
  Function<AclCode(AclStream, int32_t ms)> wait{Require("aclrtSynchronizeStreamWithTimeout")};
  Function<AclCode(AclStream)> destroy_stream{Require("aclrtDestroyStreamForce")};

  Function<AclCode(AclMemory, size_t* free, size_t* total)> memory_info{Require("aclrtGetMemInfo")};
  Function<AclCode(void**, size_t, AclPages)> allocate{Require("aclrtMalloc")};
  Function<AclCode(void*)> free{Require("aclrtFree")};
  Function<AclCode(void**, size_t)> allocate_pinned{Require("aclrtMallocHost")};
  Function<AclCode(void*)> free_pinned{Require("aclrtFreeHost")};
  Function<AclCode(void* to, size_t room, const void* from, size_t size, AclCopy, AclStream)> copy{
      Require("aclrtMemcpyAsync")};

  Function<AclTensor*(const int64_t* shape, uint64_t rank, int32_t type, const int64_t* strides,
                      int64_t offset, AclFormat, const int64_t* storage_shape,
                      uint64_t storage_rank, void* data)>
      create_tensor{Require("aclCreateTensor")};
  Function<AclCode(In)> destroy_tensor{Require("aclDestroyTensor")};
  Function<AclCode(AclExecutor*)> keep_executor{Optional("aclSetAclOpExecutorRepeatable")};
  Function<AclCode(AclExecutor*)> destroy_executor{Optional("aclDestroyAclOpExecutor")};

  // x, scales, zero points, type, axis, y
  Operator<In, In, In, int32_t, int32_t, Out> quantize{libraries_, "aclnnQuantize"};
  // x, scale, offset, sqrt mode, round mode, type, [axis], y
  Operator<In, In, In, bool, const char*, int32_t, In> ascend_quant{libraries_, "aclnnAscendQuant"};
  Operator<In, In, In, bool, const char*, int32_t, int32_t, In> ascend_quant_v3{
      libraries_, "aclnnAscendQuantV3"};
  // x, scale, offset, type, sqrt mode, y
  Operator<In, In, In, int64_t, bool, In> anti_quant{libraries_, "aclnnAscendAntiQuant"};
  // x, type, y
  Operator<In, int32_t, Out> cast{libraries_, "aclnnCast"};
  // scale, offset, [round mode], y
  Operator<In, In, In> trans_quant_param_v2{libraries_, "aclnnTransQuantParamV2"};
  Operator<In, In, int64_t, In> trans_quant_param_v3{libraries_, "aclnnTransQuantParamV3"};
  // x, P1, P2, [group list], clip ratio, [type max], [group list type], y, scale
  Operator<In, In, In, double, Out, Out> flat_quant{libraries_, "aclnnFlatQuant"};
  Operator<In, In, In, double, double, Out, Out> flat_quant_v2{libraries_, "aclnnFlatQuantV2"};
  Operator<In, In, In, In, double, double, int64_t, Out, Out> flat_quant_v3{libraries_,
                                                                            "aclnnFlatQuantV3"};
  // x, smooth scales, [groups, type, symmetric, mode, type max], y, scale, [offset]
  Operator<In, In, In, In> dynamic_quant{libraries_, "aclnnDynamicQuant"};
  Operator<In, In, In, int64_t, In, In, In> dynamic_quant_v2{libraries_, "aclnnDynamicQuantV2"};
  Operator<In, In, In, int64_t, bool, const char*, In, In, In> dynamic_quant_v3{
      libraries_, "aclnnDynamicQuantV3"};
  Operator<In, In, In, int64_t, bool, const char*, float, In, In, In> dynamic_quant_v4{
      libraries_, "aclnnDynamicQuantV4"};
  // x, min scale, round mode, type, block rows, block columns, y, scale
  Operator<In, double, const char*, int64_t, int64_t, int64_t, In, In> block_quant{
      libraries_, "aclnnDynamicBlockQuant"};
  // x, axis, round mode, type, block size, scale rule, [type max], [least amax], y, scale
  Operator<In, int64_t, const char*, int64_t, int64_t, int64_t, In, In> mx_quant{
      libraries_, "aclnnDynamicMxQuant"};
  Operator<In, int64_t, const char*, int64_t, int64_t, int64_t, double, In, In> mx_quant_v2{
      libraries_, "aclnnDynamicMxQuantV2"};
  Operator<In, int64_t, const char*, int64_t, int64_t, int64_t, double, double, In, In> mx_quant_v3{
      libraries_, "aclnnDynamicMxQuantV3"};
  // x, scale, axis, type, y
  Operator<In, In, int64_t, int64_t, In> anti_mx_quant{libraries_, "aclnnAntiMxQuant"};
  // x1, x2, the scales of x1, x2 and y, their offsets, bias, whether x1 and x2 are transposed,
  // block sizes, y
  Operator<In, In, In, In, In, In, In, In, In, bool, bool, int64_t, Out> quant_matmul{
      libraries_, "aclnnQuantMatmulV5"};

 private:
  explicit Cann(Libraries libraries) : libraries_(std::move(libraries)) {}

  Symbol Optional(const char* name) const { return {name, libraries_.Find(name)}; }
  Symbol Require(const char* name);
  void ReadVersion();
};

}  // namespace quantd::ascend
