find_package(PkgConfig QUIET)
if(PkgConfig_FOUND AND NOT CMAKE_CROSSCOMPILING)
  pkg_check_modules(httplib QUIET IMPORTED_TARGET cpp-httplib)
endif()
if(NOT httplib_FOUND)
  return()
endif()

add_library(ranking_service_library OBJECT ranking_service.cc)
target_link_libraries(ranking_service_library
  PUBLIC doppio::doppio PkgConfig::httplib PRIVATE nlohmann_json::nlohmann_json)
doppio_compiler_options(ranking_service_library)

add_executable(ranking_service main.cc)
target_link_libraries(ranking_service PRIVATE ranking_service_library gflags)
doppio_compiler_options(ranking_service)

add_executable(service_test ranking_service_test.cc)
target_link_libraries(service_test PRIVATE ranking_service_library GTest::gtest_main)
target_compile_definitions(service_test PRIVATE EXAMPLE_DIR="${CMAKE_CURRENT_SOURCE_DIR}")
doppio_compiler_options(service_test)
target_compile_options(service_test PRIVATE $<IF:$<BOOL:${MSVC}>,/Od,-O0>)
add_test(NAME service_test COMMAND service_test)
