quantd_library(quantd_cuda_kernels
  SOURCES
    dynamic.cu elementwise.cu flat_fused.cu flat_general.cu fragments.cc general.cu indexing.cc
    rows.cu
  LINKS CUDA::cudart_static)

quantd_library(quantd_cuda
  SOURCES cuda_device.cc enqueue.cc gpu.cc lane.cc residents.cc routing.cc
  LINKS quantd_cuda_kernels quantd_device)
