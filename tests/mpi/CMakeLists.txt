if(NOT DOPPIO_MPI)
  add_test(NAME collectives_ask_for_mpi
    COMMAND doppio_program run ${PROJECT_SOURCE_DIR}/examples/allreduce.pbtxt)
  set_tests_properties(collectives_ask_for_mpi PROPERTIES PASS_REGULAR_EXPRESSION "-DDOPPIO_MPI=ON")
  return()
endif()

doppio_add_tests(mpi ${CMAKE_CURRENT_SOURCE_DIR}) # Started alone, it tests a world of one.
target_link_libraries(mpi_test PRIVATE MPI::MPI_CXX)
add_custom_target(mpi_programs)
add_dependencies(mpi_programs mpi_test doppio_program sharded_dlrm compressed_allreduce)
foreach(ranks 2 4)
  add_test(NAME mpi_on_${ranks}_ranks
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run $<TARGET_FILE_DIR:doppio_program> ${ranks})
endforeach()
