# Plug-ins for the program's tests.
add_library(example_plugin MODULE ${PROJECT_SOURCE_DIR}/examples/custom_operator/soft_shrink.cc)
add_library(other_version_plugin MODULE other_version.cc)
foreach(plugin example_plugin other_version_plugin)
  doppio_compiler_options(${plugin})
  target_link_libraries(${plugin} PRIVATE doppio::plugin)
  add_dependencies(cli_test ${plugin})
endforeach()
target_compile_definitions(cli_test PRIVATE
  DOPPIO_PLUGIN="$<TARGET_FILE:example_plugin>"
  DOPPIO_OTHER_PLUGIN="$<TARGET_FILE:other_version_plugin>")
