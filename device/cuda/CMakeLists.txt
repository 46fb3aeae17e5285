quantd_library(quantd_cuda_kernels
  SOURCES
    dynamic.cu elementwise.cu flat_fused.cu flat_general.cu fragments.cc general.cu indexing.cc
    matmul_kernels.cu rows.cu solver_kernels.cu
  LINKS CUDA::cudart_static)
# The kernels use only headers of the layers below.
target_include_directories(quantd_cuda_kernels PRIVATE
  $<TARGET_PROPERTY:quantd_tensor,INTERFACE_INCLUDE_DIRECTORIES>)

# cuBLAS and cuSOLVER are opened at run time, so nothing of them is needed to build.
quantd_library(quantd_cuda
  SOURCES
    algebra.cc calibrator.cc cuda_device.cc cuda_stream.cc dense.cc enqueue.cc gpu.cc lane.cc
    libraries.cc long_lane.cc matmul.cc residents.cc routing.cc
  LINKS quantd_cuda_kernels quantd_device ${CMAKE_DL_LIBS})
