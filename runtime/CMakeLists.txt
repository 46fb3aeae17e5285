# The interface alone, so that a remote executor links no device.
quantd_library(quantd_executor
  SOURCES executor.cc input_order.cc
  LINKS quantd_tensor absl::time)

quantd_library(quantd_engine
  SOURCES engine.cc in_place.cc job.cc memory_budget.cc
          pool/member.cc pool/placement.cc pool/pool.cc
  LINKS quantd_executor quantd_ops absl::function_ref)

quantd_library(quantd_self_test
  SOURCES self_test/calibration.cc self_test/judge.cc self_test/quant_matmul.cc
          self_test/run_launch.cc self_test/sample_inputs.cc self_test/samples.cc
          self_test/self_test.cc
  LINKS quantd_cpu)

quantd_library(quantd_runtime
  SOURCES local_executor.cc
  LINKS quantd_engine quantd_devices quantd_self_test)
