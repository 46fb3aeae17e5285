quantd_library(quantd_device
  SOURCES
    launch.cc launch_kind.cc slab.cc worker_pool.cc
    pool/member.cc pool/placement.cc pool/pool.cc
  LINKS quantd_tensor Threads::Threads)

add_subdirectory(cpu)
add_subdirectory(self_test)

# Every kind of device that this build has.
quantd_library(quantd_devices
  SOURCES discover.cc
  LINKS quantd_cpu)
