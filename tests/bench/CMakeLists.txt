if(QUANTD_RPC)
  quantd_program(quantd_bench
    SOURCES echo.cc main.cc move_bytes.cc
    LINKS quantd_client quantd_cpu quantd_files quantd_ops)
  target_compile_options(quantd_bench PRIVATE -O2)
endif()

if(QUANTD_CUDA)
  add_subdirectory(cuda)
endif()
