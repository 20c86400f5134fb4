option(DOPPIO_BENCHMARK_ONEDNN "Build gemm_vs_onednn, which needs oneDNN 2.x" OFF)
if(DOPPIO_BENCHMARK_ONEDNN)
  # oneDNN's own package file also demands OpenCL's headers, which a CPU does not need.
  find_library(DOPPIO_ONEDNN_LIBRARY dnnl REQUIRED)
  add_executable(gemm_vs_onednn gemm_vs_onednn.cc)
  doppio_compiler_options(gemm_vs_onednn)
  target_link_libraries(gemm_vs_onednn PRIVATE doppio::doppio ${DOPPIO_ONEDNN_LIBRARY})
endif()

add_executable(soak EXCLUDE_FROM_ALL soak.cc)
doppio_compiler_options(soak)
target_link_libraries(soak PRIVATE doppio::doppio)
