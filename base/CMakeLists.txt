quantd_library(quantd_base
  SOURCES allocator.cc log.cc process_limits.cc text.cc
  LINKS absl::status absl::statusor absl::strings absl::str_format absl::span absl::time spdlog::spdlog)
