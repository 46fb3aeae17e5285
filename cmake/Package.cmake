# The Debian packages: quantd, with the programs, and libquantd-dev, with the C++ libraries.

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Quantd authors")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_COMPONENTS_ALL programs library)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

set(CPACK_DEBIAN_PROGRAMS_PACKAGE_NAME quantd)
set(CPACK_DEBIAN_PROGRAMS_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PROGRAMS_DESCRIPTION "The server, quantd, and its command-line client, quantctl.")
set(CPACK_DEBIAN_PROGRAMS_PACKAGE_SHLIBDEPS ON)
set(scripts postinst prerm postrm)
list(TRANSFORM scripts PREPEND ${PROJECT_SOURCE_DIR}/deploy/debian/
  OUTPUT_VARIABLE CPACK_DEBIAN_PROGRAMS_PACKAGE_CONTROL_EXTRA)

set(CPACK_DEBIAN_LIBRARY_PACKAGE_NAME libquantd-dev)
set(CPACK_DEBIAN_LIBRARY_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_LIBRARY_DESCRIPTION "The C++ client and runtime: headers, static libraries and CMake files.")
# gRPC's CMake files fail without its compiler plugins.
set(CPACK_DEBIAN_LIBRARY_PACKAGE_DEPENDS
  "libabsl-dev, libdnnl-dev, libgrpc++-dev, libhwy-dev, libprotobuf-dev, libspdlog-dev, libssl-dev, \
protobuf-compiler-grpc")

include(CPack)
