#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>
#include <sys/mman.h>

#include <memory>

#include "absl/container/inlined_vector.h"
#include "base/math.h"
#include "bindings/module.h"
#include "device/discover.h"
#include "runtime/engine.h"
#include "runtime/in_place.h"
#include "tensor/parse_dtype.h"

namespace quantd::bindings {
namespace {

using Dimensions = std::vector<int64_t>;
// Each input's name, dtype and shape.
using InputSpecs = std::vector<std::tuple<std::string, std::string, Dimensions>>;

// An operand is an address, as torch gives it, or a dense buffer. The caller keeps it alive.
void* AddressOf(nb::handle operand) {
  if (PyLong_Check(operand.ptr())) return PyLong_AsVoidPtr(operand.ptr());
  Py_buffer view;
  if (PyObject_GetBuffer(operand.ptr(), &view, PyBUF_SIMPLE) != 0) throw nb::python_error();
  void* const address = view.buf;
  PyBuffer_Release(&view);
  return address;
}

// Faulting in a new output page by page takes longer than computing it.
void PreferHugePages(void* address, size_t size) {
  constexpr size_t kHugePage = 2 * kMiB;
  if (std::align(kHugePage, kHugePage, address, size) != nullptr) {
    madvise(address, size - size % kHugePage, MADV_HUGEPAGE);
  }
}

// Apart from the executor's, so that planning starts no device.
const Registry& Operators() {
  static const auto* const registry = new Registry(Registry::Builtin());
  return *registry;
}

// A checked call without its data, which Python keeps for the next call of the same shapes.
class PlannedCall {
 public:
  PlannedCall(std::string op, const InputSpecs& inputs, Attributes attributes)
      : request_{.op = std::move(op), .attributes = std::move(attributes)} {
    for (const auto& [name, dtype, shape] : inputs) {
      request_.inputs.push_back(ValueOrRaise(ParseSpec(name, dtype, shape)));
    }
    planned_ = ValueOrRaise(Operators().PlanRequest(request_));
  }

  std::vector<std::pair<std::string, Dimensions>> Outputs() const {
    std::vector<std::pair<std::string, Dimensions>> outputs;
    outputs.reserve(planned_.plan.outputs.size());
    for (const auto& [dtype, shape] : planned_.plan.outputs) {
      outputs.emplace_back(NameOf(dtype), Dimensions(shape.begin(), shape.end()));
    }
    return outputs;
  }

  void Run(const nb::list& inputs, const nb::list& outputs) const {
    absl::InlinedVector<const void*, 4> sources;
    for (size_t i = 0; i < request_.inputs.size(); ++i) sources.push_back(AddressOf(inputs[i]));
    absl::InlinedVector<void*, 2> targets;
    for (size_t i = 0; i < planned_.plan.outputs.size(); ++i) {
      targets.push_back(AddressOf(outputs[i]));
      PreferHugePages(targets.back(), planned_.plan.outputs[i].num_bytes());
    }
    DevicePool& pool = ExecutorOfProcess().engine().pool();
    absl::Status status;
    {
      ReleasedGil released;
      status = RunInPlace(pool, request_, planned_, sources, targets,
                          [&] { return released.RunSignalHandlers(); });
    }
    if (PyErr_Occurred() != nullptr) throw nb::python_error();
    RaiseIfError(status);
  }

  // `inputs` has each one's address on the GPU, and its bytes on the host or None. Returns false if
  // the GPU has no kernel for the call.
  bool EnqueueOnCuda(const std::vector<std::pair<nb::object, nb::object>>& inputs,
                     const nb::list& outputs, nb::handle handle,
                     const nb::callable& allocate) const {
    std::vector<StreamInput> sources;
    sources.reserve(inputs.size());
    for (const auto& [on_device, on_host] : inputs)
      sources.push_back({AddressOf(on_device), on_host.is_none() ? nullptr : AddressOf(on_host)});
    absl::InlinedVector<void*, 2> targets;
    for (const nb::handle output : outputs) targets.push_back(AddressOf(output));
    const auto stream = OpenCudaStream({AddressOf(handle), [&](int64_t bytes) {
                                          const nb::gil_scoped_acquire held;
                                          return static_cast<uint8_t*>(AddressOf(allocate(bytes)));
                                        }});
    absl::Status status = stream.status();
    if (status.ok()) {
      const ReleasedGil released;
      status = EnqueueInPlace(**stream, request_, planned_, sources, targets);
    }
    if (absl::IsUnimplemented(status)) return false;
    RaiseIfError(status);
    return true;
  }

 private:
  Request request_;
  PlannedRequest planned_;
};

}  // namespace

void DefineOperators(nb::module_& module) {
  nb::class_<PlannedCall>(module, "PlannedCall")
      .def(nb::init<std::string, const InputSpecs&, Attributes>())
      .def("outputs", &PlannedCall::Outputs)
      .def("run", &PlannedCall::Run)
      .def("enqueue_on_cuda", &PlannedCall::EnqueueOnCuda);
}

}  // namespace quantd::bindings
