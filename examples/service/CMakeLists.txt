# A project of its own against an installed Doppio, and a part of Doppio's tests. It needs
# cpp-httplib, nlohmann/json and gflags.
cmake_minimum_required(VERSION 3.25)
if(NOT TARGET doppio::doppio)
  project(ranking_service LANGUAGES CXX)
  find_package(doppio REQUIRED)
  find_package(gflags CONFIG REQUIRED)
  find_package(nlohmann_json CONFIG REQUIRED)
  find_package(GTest CONFIG QUIET)
  enable_testing()
  set(required REQUIRED)
endif()

find_package(PkgConfig QUIET ${required})
if(PkgConfig_FOUND AND NOT CMAKE_CROSSCOMPILING)
  pkg_check_modules(httplib QUIET ${required} IMPORTED_TARGET cpp-httplib)
endif()
if(NOT httplib_FOUND)
  return()
endif()

add_library(ranking_service_library OBJECT ranking_service.cc)
target_link_libraries(ranking_service_library
  PUBLIC doppio::doppio PkgConfig::httplib PRIVATE nlohmann_json::nlohmann_json)

add_executable(ranking_service main.cc)
target_link_libraries(ranking_service PRIVATE ranking_service_library gflags)
target_compile_definitions(ranking_service PRIVATE EXAMPLE_DIR="${CMAKE_CURRENT_SOURCE_DIR}")

if(TARGET GTest::gtest_main)
  add_executable(service_test ranking_service_test.cc)
  target_link_libraries(service_test PRIVATE ranking_service_library GTest::gtest_main)
  target_compile_definitions(service_test PRIVATE EXAMPLE_DIR="${CMAKE_CURRENT_SOURCE_DIR}")
  target_compile_options(service_test PRIVATE $<IF:$<BOOL:${MSVC}>,/Od,-O0>)
  add_test(NAME service_test COMMAND service_test)
endif()

if(doppio_SOURCE_DIR)
  foreach(target ranking_service_library ranking_service service_test)
    doppio_compiler_options(${target})
  endforeach()
endif()
