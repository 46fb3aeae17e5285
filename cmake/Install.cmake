# What `cmake --install` installs: the programs, and the C++ libraries for find_package(Quantd).

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME programs)
install(TARGETS quantd quantctl)
# The engine's wheel gets its runtime from bindings/repair_wheel.py.
if(QUANTD_CXX_RUNTIME AND NOT SKBUILD)
  set_target_properties(quantd quantctl PROPERTIES INSTALL_RPATH $ORIGIN/../lib/quantd)
  foreach(name IN LISTS QUANTD_CXX_RUNTIME)
    file(REAL_PATH ${QUANTD_CXX_RUNTIME_DIR}/${name} library)
    install(FILES ${library} DESTINATION lib/quantd RENAME ${name})
    # Nine tenths of conda-forge's are debugging information.
    install(CODE "if(CMAKE_INSTALL_DO_STRIP)
      execute_process(COMMAND \"${CMAKE_STRIP}\" \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/lib/quantd/${name}\"
        COMMAND_ERROR_IS_FATAL ANY)
    endif()")
  endforeach()
endif()
install(FILES deploy/systemd/quantd.service DESTINATION lib/systemd/system)
install(FILES deploy/systemd/sysusers.conf DESTINATION lib/sysusers.d RENAME quantd.conf)
install(FILES proto/quantd/v1/quantd.proto DESTINATION ${CMAKE_INSTALL_DATADIR}/quantd/v1)
install(DIRECTORY docs/ DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/quantd)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME library)
set(headers ${CMAKE_INSTALL_INCLUDEDIR}/quantd)
install(DIRECTORY base tensor transport DESTINATION ${headers} FILES_MATCHING PATTERN *.h)
install(FILES runtime/executor.h runtime/input_order.h runtime/local_executor.h
  DESTINATION ${headers}/runtime)
install(DIRECTORY client/cpp DESTINATION ${headers}/client FILES_MATCHING PATTERN *.h)
install(DIRECTORY ${PROJECT_BINARY_DIR}/proto/quantd DESTINATION ${headers}
  FILES_MATCHING PATTERN *.h)

set(config ${CMAKE_INSTALL_LIBDIR}/cmake/Quantd)
function(quantd_export set)
  foreach(name IN LISTS ARGN)
    set_target_properties(quantd_${name} PROPERTIES EXPORT_NAME ${name})
    install(TARGETS quantd_${name} EXPORT ${set} INCLUDES DESTINATION ${headers})
  endforeach()
  install(EXPORT ${set} NAMESPACE Quantd:: DESTINATION ${config})
endfunction()

target_compile_features(quantd_executor INTERFACE cxx_std_23)
quantd_export(QuantdCommon executor tensor base options)
quantd_export(QuantdClient client transport proto)
set(runtime runtime engine self_test ops devices ascend cpu device)
if(QUANTD_CUDA)
  list(APPEND runtime cuda cuda_kernels)
endif()
quantd_export(QuantdRuntime ${runtime})

write_basic_package_version_file(QuantdConfigVersion.cmake COMPATIBILITY SameMinorVersion)
configure_file(cmake/QuantdConfig.cmake.in QuantdConfig.cmake @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/QuantdConfig.cmake ${PROJECT_BINARY_DIR}/QuantdConfigVersion.cmake
  cmake/FindOneDnn.cmake DESTINATION ${config})
