quantd_library(quantd_engine
  SOURCES engine.cc job.cc memory_budget.cc
  LINKS quantd_ops absl::time)
