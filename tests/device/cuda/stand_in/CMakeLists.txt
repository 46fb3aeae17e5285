find_package(boost_context CONFIG REQUIRED)

quantd_library(cuda_stand_in
  SOURCES block.cc memory.cc runtime.cc work_queue.cc
  LINKS quantd_base Boost::context Threads::Threads)
target_include_directories(cuda_stand_in PUBLIC include)
target_compile_options(cuda_stand_in PRIVATE -O2)

# The CUDA device's own source and the tests' kernels, compiled as C++ against the stand-in.
file(GLOB host_code CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/device/cuda/*.cc)
list(FILTER host_code EXCLUDE REGEX "/libraries\\.cc$")
file(GLOB kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/device/cuda/*.cu ../probes.cu)
quantd_library(quantd_cuda_on_host
  SOURCES ${host_code} ${kernels} libraries.cc
  LINKS cuda_stand_in quantd_device)
target_include_directories(quantd_cuda_on_host BEFORE PRIVATE include)
set_source_files_properties(libraries.cc PROPERTIES COMPILE_OPTIONS -O2)
set(kernel_options -O2 -fno-strict-aliasing -Wno-unknown-pragmas -include cuda_runtime.h)
if(NOT QUANTD_SANITIZE MATCHES undefined)
  list(APPEND kernel_options -fsanitize=alignment -fsanitize-undefined-trap-on-error)
endif()
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "${kernel_options}")
