enable_language(C)
add_executable(c_api_test c_api_test.c)
set_target_properties(c_api_test PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF
  # The C++ compiler's flags and runtime, such as a sanitizer's, are those of the library.
  LINKER_LANGUAGE CXX COMPILE_WARNING_AS_ERROR ${DOPPIO_WARNINGS_AS_ERRORS})
target_compile_options(c_api_test PRIVATE $<$<NOT:$<BOOL:${MSVC}>>:-Wall -Wextra -pedantic-errors>)
target_compile_definitions(c_api_test PRIVATE DOPPIO_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(c_api_test PRIVATE doppio::c)
add_test(NAME c_api_test COMMAND c_api_test)
