quantd_library(quantd_base
  SOURCES log.cc process_limits.cc table.cc text.cc tuning.cc
  LINKS absl::status absl::statusor absl::strings absl::str_format absl::span absl::synchronization
        absl::time spdlog::spdlog)
