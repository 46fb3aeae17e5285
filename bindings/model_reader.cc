#include "checkpoint/model_reader.h"

#include <nanobind/stl/string.h>

#include <cstdint>
#include <string>

#include "bindings/module.h"

namespace quantd::bindings {
namespace {

void Open(ModelReader* reader, const nb::bytes& folder) {
  const std::string path = PathOf(folder);
  new (reader) ModelReader(ValueOrRaise(WithoutGil([&] { return ModelReader::Open(path); })));
}

std::string Tensors(const ModelReader& reader) { return reader.ListTensors().text(); }

void Read(const ModelReader& reader, const std::string& name, uintptr_t address) {
  const Operators operators(ExecutorOfProcess(), "");
  void* const destination = reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
  RaiseIfError(WithoutGil([&] { return reader.Read(operators, name, destination); }));
}

std::string ActivationScales(const ModelReader& reader) {
  return ValueOrRaise(WithoutGil([&] { return reader.ActivationScales(); })).text();
}

std::string Config(const ModelReader& reader) {
  return ValueOrRaise(reader.model().config.ToString());
}

void CheckUnchanged(const ModelReader& reader) {
  RaiseIfError(WithoutGil([&] { return reader.model().CheckUnchanged(); }));
}

}  // namespace

void DefineModelReader(nb::module_& module) {
  nb::class_<ModelReader>(module, "ModelReader")
      .def("__init__", &Open)
      .def("tensors", &Tensors)
      .def("read", &Read)
      .def("activation_scales", &ActivationScales)
      .def("config", &Config)
      .def("check_unchanged", &CheckUnchanged);
}

}  // namespace quantd::bindings
