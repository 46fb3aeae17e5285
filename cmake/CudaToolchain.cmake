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
  # Machine code for Ampere and Hopper, and Hopper's PTX for later chips.
  set(CMAKE_CUDA_ARCHITECTURES "80-real;90" CACHE STRING "The GPUs to compile for")
  enable_language(CUDA)
  set(CMAKE_CUDA_STANDARD 20)
  set(CMAKE_CUDA_EXTENSIONS OFF)
  # CMake knows this flag only from 3.25.2, and Debian 12 has 3.25.1.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  block()
    # For a project that asks for 3.25, CMake 3.25.1 fails on a toolkit without nvToolsExt.
    set(CMAKE_MINIMUM_REQUIRED_VERSION 3.24)
    find_package(CUDAToolkit 12 REQUIRED)
  endblock()

  # The arithmetic must be the CPU's: no fused multiply-add, and by default no flushed subnormals.
  target_compile_options(quantd_options INTERFACE
    $<$<COMPILE_LANGUAGE:CUDA>:--fmad=false --expt-relaxed-constexpr -Xptxas=--warn-on-spills>)
endif()
