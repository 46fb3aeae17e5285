# What `cmake --install` installs: the programs, and the C++ client for find_package(Quantd).

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME programs)
install(TARGETS quantd quantctl)
install(FILES deploy/systemd/quantd.service DESTINATION lib/systemd/system)
install(FILES deploy/systemd/sysusers.conf DESTINATION lib/sysusers.d RENAME quantd.conf)
install(FILES proto/quantd/v1/quantd.proto DESTINATION ${CMAKE_INSTALL_DATADIR}/quantd/v1)
install(DIRECTORY docs/ DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/quantd)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME library)
set(headers ${CMAKE_INSTALL_INCLUDEDIR}/quantd)
install(DIRECTORY base proto tensor DESTINATION ${headers}
  FILES_MATCHING PATTERN *.h PATTERN quantd EXCLUDE)
install(DIRECTORY client/cpp DESTINATION ${headers}/client FILES_MATCHING PATTERN *.h)
install(DIRECTORY ${PROJECT_BINARY_DIR}/proto/quantd DESTINATION ${headers}
  FILES_MATCHING PATTERN *.h)

target_compile_features(quantd_client INTERFACE cxx_std_20)
foreach(name client proto tensor base options)
  set_target_properties(quantd_${name} PROPERTIES EXPORT_NAME ${name})
  install(TARGETS quantd_${name} EXPORT QuantdTargets INCLUDES DESTINATION ${headers})
endforeach()

set(config ${CMAKE_INSTALL_LIBDIR}/cmake/Quantd)
write_basic_package_version_file(QuantdConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(EXPORT QuantdTargets NAMESPACE Quantd:: DESTINATION ${config})
install(FILES cmake/QuantdConfig.cmake ${PROJECT_BINARY_DIR}/QuantdConfigVersion.cmake
  DESTINATION ${config})
