file(GLOB sources CONFIGURE_DEPENDS *.cc)
if(NOT "quantizer" IN_LIST DOPPIO_BUILT_FAMILIES)
  list(FILTER sources EXCLUDE REGEX "/quantize\\.cc$")
endif()
add_executable(doppio_program ${sources})
# On Windows the library's debug information is doppio.pdb already.
set_target_properties(doppio_program PROPERTIES OUTPUT_NAME doppio PDB_NAME doppio_program)
doppio_compiler_options(doppio_program)
target_include_directories(doppio_program PRIVATE ${PROJECT_SOURCE_DIR})
if(NOT BUILD_SHARED_LIBS AND NOT WIN32)
  set_target_properties(doppio_program PROPERTIES ENABLE_EXPORTS ON) # For plug-ins to call.
endif()
target_link_libraries(doppio_program PRIVATE doppio::doppio gflags nlohmann_json::nlohmann_json)

if(DOPPIO_MPI)
  # An object library keeps MPI's flags from the other sources.
  add_library(doppio_program_mpi OBJECT mpi/ranks.cc)
  doppio_compiler_options(doppio_program_mpi)
  target_include_directories(doppio_program_mpi PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(doppio_program_mpi PRIVATE doppio::doppio MPI::MPI_CXX)
  target_link_libraries(doppio_program PRIVATE doppio_program_mpi)
else()
  target_sources(doppio_program PRIVATE without_mpi/ranks.cc)
endif()
