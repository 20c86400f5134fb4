file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(doppio_program ${sources})
# On Windows the library's debug information is doppio.pdb already.
set_target_properties(doppio_program PROPERTIES OUTPUT_NAME doppio PDB_NAME doppio_program)
doppio_compiler_options(doppio_program)
target_include_directories(doppio_program PRIVATE ${PROJECT_SOURCE_DIR})
set_source_files_properties(main.cc PROPERTIES COMPILE_DEFINITIONS DOPPIO_VERSION="${PROJECT_VERSION}")
target_link_libraries(doppio_program PRIVATE doppio::doppio gflags nlohmann_json::nlohmann_json)
