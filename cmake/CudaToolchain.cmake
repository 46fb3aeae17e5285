# Turns on QUANTD_CUDA where nvcc is found, and sets up its compiler.

find_program(QUANTD_NVCC nvcc HINTS ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
if(QUANTD_NVCC)
  set(cuda_by_default ON)
else()
  set(cuda_by_default OFF)
endif()
option(QUANTD_CUDA "Build the CUDA device" ${cuda_by_default})

if(QUANTD_CUDA)
  if(QUANTD_NVCC AND NOT DEFINED CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
    set(CMAKE_CUDA_COMPILER ${QUANTD_NVCC})
  endif()
  # No nvcc takes GCC 16 yet, so the kernels, and the headers that they include, are C++20.
  if(NOT DEFINED ENV{CUDAHOSTCXX})
    find_program(CMAKE_CUDA_HOST_COMPILER NAMES g++-15 g++-14 g++-13 g++-12 REQUIRED)
  endif()
  # Machine code for Ampere and Hopper, and Hopper's PTX for later chips.
  set(CMAKE_CUDA_ARCHITECTURES "80-real;90" CACHE STRING "The GPUs to compile for")
  enable_language(CUDA)
  set(CMAKE_CUDA_STANDARD 20)
  set(CMAKE_CUDA_EXTENSIONS OFF)
  find_package(CUDAToolkit 12 REQUIRED)
  # nvcc's other folders have the older compiler's C++ library, which lacks what our files need.
  file(REAL_PATH ${CUDA_cudart_static_LIBRARY} runtime)
  cmake_path(GET runtime PARENT_PATH CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES)

  # The arithmetic must be the CPU's: no fused multiply-add, and by default no flushed subnormals.
  target_compile_options(quantd_options INTERFACE
    $<$<COMPILE_LANGUAGE:CUDA>:--fmad=false --expt-relaxed-constexpr -Xptxas=--warn-on-spills>)
endif()
