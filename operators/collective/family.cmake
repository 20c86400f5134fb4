# The operators are declared in every build, so that the reference has them and a net that uses one
# is told what it lacks. Only the folder that makes their worlds depends on DOPPIO_MPI.
set(needs fused_rowwise)
if(DOPPIO_MPI)
  # An object library keeps MPI's flags from all other sources.
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/interop/mpi/*.cc)
  add_library(doppio_mpi OBJECT ${sources})
  doppio_compiler_options(doppio_mpi)
  set_target_properties(doppio_mpi PROPERTIES
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  target_compile_definitions(doppio_mpi PRIVATE $<TARGET_PROPERTY:doppio_library,COMPILE_DEFINITIONS>)
  target_include_directories(doppio_mpi PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/core/include)
  target_link_libraries(doppio_mpi PRIVATE MPI::MPI_CXX)
  target_sources(doppio_library PRIVATE $<TARGET_OBJECTS:doppio_mpi>)
  target_link_libraries(doppio_library PRIVATE $<LINK_ONLY:MPI::MPI_CXX>)
else()
  target_sources(doppio_library PRIVATE ${PROJECT_SOURCE_DIR}/interop/no_mpi.cc)
endif()
