quantd_library(quantd_device
  SOURCES launch.cc slab.cc worker_pool.cc
  LINKS quantd_tensor spdlog::spdlog Threads::Threads)
