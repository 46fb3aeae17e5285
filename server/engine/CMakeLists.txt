quantd_library(quantd_engine
  SOURCES engine.cc job.cc memory_budget.cc memory_limit.cc
  LINKS quantd_ops absl::time)
