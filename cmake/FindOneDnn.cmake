# Defines OneDnn::OneDnn: oneDNN, and the OpenMP runtime that it runs on. Its own CMake file wants
# OpenCL's headers on Debian, for a part that is not used.

find_library(OneDnn_LIBRARY dnnl)
find_path(OneDnn_INCLUDE_DIR oneapi/dnnl/dnnl.hpp)
include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(OneDnn REQUIRED_VARS OneDnn_LIBRARY OneDnn_INCLUDE_DIR
  REASON_FAILURE_MESSAGE "Install libdnnl-dev, or onednn from conda-forge")

if(OneDnn_FOUND AND NOT TARGET OneDnn::OneDnn)
  add_library(OneDnn::OneDnn SHARED IMPORTED)
  set_target_properties(OneDnn::OneDnn PROPERTIES
    IMPORTED_LOCATION ${OneDnn_LIBRARY}
    INTERFACE_INCLUDE_DIRECTORIES ${OneDnn_INCLUDE_DIR}
    INTERFACE_LINK_LIBRARIES gomp)
endif()
