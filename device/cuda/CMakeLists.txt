quantd_library(quantd_cuda_kernels
  SOURCES
    dynamic.cu elementwise.cu flat_fused.cu flat_general.cu fragments.cc general.cu indexing.cc
    rows.cu
  LINKS CUDA::cudart_static)
# The kernels use only headers of the layers below.
target_include_directories(quantd_cuda_kernels PRIVATE
  $<TARGET_PROPERTY:quantd_tensor,INTERFACE_INCLUDE_DIRECTORIES>)

quantd_library(quantd_cuda
  SOURCES cuda_device.cc cuda_stream.cc enqueue.cc gpu.cc lane.cc residents.cc routing.cc
  LINKS quantd_cuda_kernels quantd_device)
