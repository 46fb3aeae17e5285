# The target cuda_kit packs the GPU tests and the benchmark into cuda-kit in the build tree, a
# folder that runs on any Linux host with a GPU, a CUDA driver and a C library no older than the
# builder's.

if(CMAKE_SCRIPT_MODE_FILE)
  file(GET_RUNTIME_DEPENDENCIES
    EXECUTABLES ${PROGRAMS}
    RESOLVED_DEPENDENCIES_VAR libraries
    # The driver is loaded against the host's own C library.
    PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|resolv)\\.so")
  file(REMOVE_RECURSE ${KIT})
  file(COPY ${libraries} DESTINATION ${KIT}/lib FOLLOW_SYMLINK_CHAIN)
  file(COPY ${PROGRAMS} ${SCRIPTS} DESTINATION ${KIT})
else()
  set(scripts cuda/run cuda/cuda_bench.py cuda/cuda_cases.py markdown_tables.py torch_peers.py)
  list(TRANSFORM scripts PREPEND ${PROJECT_SOURCE_DIR}/tests/bench/)
  add_custom_target(cuda_kit
    COMMAND ${CMAKE_COMMAND} -DKIT=${PROJECT_BINARY_DIR}/cuda-kit
      "-DPROGRAMS=$<TARGET_FILE:cuda_gpu_test>;$<TARGET_FILE:cuda_timer>"
      "-DSCRIPTS=${scripts}"
      -P ${CMAKE_CURRENT_LIST_FILE}
    DEPENDS cuda_gpu_test cuda_timer
    VERBATIM)
endif()
