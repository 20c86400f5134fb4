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
  target_compile_options(${name}_test PRIVATE $<IF:$<BOOL:${MSVC}>,/Od,-O0>)
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_definitions(${name}_test PRIVATE DOPPIO_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  target_link_libraries(${name}_test PRIVATE doppio::testing GTest::gtest_main)
  add_test(NAME ${name}_test COMMAND ${name}_test)
endfunction()

doppio_add_tests(core core)
if(CMAKE_CROSSCOMPILING_EMULATOR)
  target_compile_definitions(core_test PRIVATE DOPPIO_EMULATED)
endif()
foreach(family IN LISTS DOPPIO_BUILT_FAMILIES)
  doppio_add_tests(${family} operators/${family})
endforeach()
if(DOPPIO_FAMILIES STREQUAL "all")
  doppio_add_tests(nets nets)
  doppio_add_tests(backends backends)
  doppio_add_tests(onnx_import onnx_import)
  if(TARGET doppio_onnxruntime)
    doppio_add_tests(onnx onnx)
  endif()
  if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")  # Sanitizers bring an allocator of their own.
    doppio_add_tests(allocation allocation)
  endif()
  doppio_add_tests(soak soak)
  find_package(Python3 QUIET COMPONENTS Interpreter)
  if(Python3_FOUND AND NOT CMAKE_CROSSCOMPILING)
    add_test(NAME soak_kill_saves COMMAND Python3::Interpreter
      ${CMAKE_CURRENT_SOURCE_DIR}/soak/kill_saves.py $<TARGET_FILE:doppio_program>)
  endif()
  add_subdirectory(c)
  add_subdirectory(fuzz)
  add_subdirectory(mpi)
  add_subdirectory(docs)
  add_subdirectory(${PROJECT_SOURCE_DIR}/examples/service service)
endif()

if("checkpoint" IN_LIST DOPPIO_BUILT_FAMILIES AND "clamp" IN_LIST DOPPIO_BUILT_FAMILIES
   AND "fill" IN_LIST DOPPIO_BUILT_FAMILIES)
  doppio_add_tests(cli cli)
  add_dependencies(cli_test doppio_program)
  # A Windows program starts another one by itself, also under Wine.
  if(NOT WIN32)
    list(JOIN CMAKE_CROSSCOMPILING_EMULATOR " " emulator)
  endif()
  target_compile_definitions(cli_test PRIVATE
    "DOPPIO_EMULATOR=\"${emulator}\""
    DOPPIO_PROGRAM="$<TARGET_FILE:doppio_program>"
    $<$<TARGET_EXISTS:doppio_onnx>:DOPPIO_HAS_ONNX>
    $<$<STREQUAL:${DOPPIO_FAMILIES},all>:DOPPIO_ALL_FAMILIES>)
  if(TARGET doppio::plugin)
    add_subdirectory(plugin)
  endif()
endif()
