if(QUANTD_RPC)
  quantd_program(quantd_bench
    SOURCES echo.cc interfaces.cc main.cc move_bytes.cc
    LINKS quantd_client quantd_io quantd_server)
  target_compile_options(quantd_bench PRIVATE -O2)
endif()

if(QUANTD_CUDA)
  add_subdirectory(cuda)
endif()
