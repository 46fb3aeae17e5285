# The programs need the C++ runtime of the compiler that built them, which is newer than that of
# Debian 12. Unless it is the system's own, they find it beside the compiler while in the build
# tree, and are installed with a copy. QUANTD_CXX_RUNTIME names its libraries in that case.

separate_arguments(flags UNIX_COMMAND "${CMAKE_CXX_FLAGS}")
execute_process(COMMAND ${CMAKE_CXX_COMPILER} ${flags} -print-file-name=libstdc++.so
  OUTPUT_VARIABLE library OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
file(REAL_PATH ${library} library)
cmake_path(GET library PARENT_PATH QUANTD_CXX_RUNTIME_DIR)
if(NOT QUANTD_CXX_RUNTIME_DIR MATCHES "^(/usr)?/lib(64|/[^/]+-linux-gnu)?$")
  set(QUANTD_CXX_RUNTIME libstdc++.so.6 libgcc_s.so.1)
  list(APPEND CMAKE_BUILD_RPATH ${QUANTD_CXX_RUNTIME_DIR})
endif()
