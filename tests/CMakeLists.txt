find_package(GTest CONFIG REQUIRED)

# One program and one CTest entry, `<name>_test`, from all the sources under a folder.
function(doppio_add_tests name folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cc)
  if(NOT sources)
    return()
  endif()
  add_executable(${name}_test ${sources})
  doppio_compiler_options(${name}_test)
  # Tests spend their time in the library, and optimising them would double the build's.
  target_compile_options(${name}_test PRIVATE $<IF:$<CXX_COMPILER_ID:MSVC>,/Od,-O0>)
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_definitions(${name}_test PRIVATE DOPPIO_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  target_link_libraries(${name}_test PRIVATE doppio::testing GTest::gtest_main)
  add_test(NAME ${name}_test COMMAND ${name}_test)
endfunction()

doppio_add_tests(core core)
foreach(family IN LISTS DOPPIO_BUILT_FAMILIES)
  doppio_add_tests(${family} operators/${family})
endforeach()
