cmake_minimum_required(VERSION 3.25)
file(STRINGS core/include/doppio/version.h version REGEX "define DOPPIO_VERSION")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(doppio VERSION ${version} DESCRIPTION "A fast runtime for Caffe2 nets" LANGUAGES CXX)

option(DOPPIO_BUILD_TESTS "Build Doppio's own tests" ${PROJECT_IS_TOP_LEVEL})
option(DOPPIO_INSTALL "Make rules that install and package Doppio" ${PROJECT_IS_TOP_LEVEL})
option(DOPPIO_MPI "Link MPI, which the collective operators need" OFF)
option(DOPPIO_PYTHON "Build the Python package's extension module" OFF)
set(DOPPIO_FAMILIES "all" CACHE STRING "The folders of operators/ to build, or all")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
# Hot loops are vectorised by hand, so -O3 would add only build time and size.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release)
  endif()
  include(cmake/ccache.cmake)
endif()

include(GNUInstallDirs)
include(cmake/dependencies.cmake)
include(cmake/compiler_options.cmake)

add_library(doppio_library)
set_target_properties(doppio_library PROPERTIES
  OUTPUT_NAME doppio
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
  # The static library may end up inside a host's shared one.
  POSITION_INDEPENDENT_CODE ON
  CXX_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON)
doppio_compiler_options(doppio_library)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC would otherwise not inline exported functions, in case a program replaces them.
  target_compile_options(doppio_library PRIVATE -fno-semantic-interposition)
endif()
target_compile_features(doppio_library PUBLIC cxx_std_20)
if(APPLE AND CMAKE_CXX_COMPILER_ID MATCHES "Clang")
  # The public headers use std::stop_token, which libc++ hides behind this flag before version 20.
  target_compile_options(doppio_library PUBLIC -fexperimental-library)
  target_link_options(doppio_library PUBLIC -fexperimental-library)
endif()
target_compile_definitions(doppio_library PRIVATE DOPPIO_BUILDING)
target_include_directories(doppio_library
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/core/include>
  PRIVATE ${PROJECT_SOURCE_DIR})

add_library(doppio INTERFACE)
add_library(doppio::doppio ALIAS doppio)
if(BUILD_SHARED_LIBS)
  target_compile_definitions(doppio_library PUBLIC DOPPIO_SHARED)
  target_link_libraries(doppio INTERFACE doppio_library)
else()
  # Operators register themselves, so nothing refers to their objects, and a plain static link
  # would drop them.
  target_link_libraries(doppio INTERFACE
    $<LINK_LIBRARY:WHOLE_ARCHIVE,$<TARGET_NAME:doppio_library>>)
endif()

# What a plug-in links. In a static build that is only the headers: the program that loads the
# plug-in has the library. Windows cannot leave symbols undefined, and so needs a shared build.
if(BUILD_SHARED_LIBS OR NOT WIN32)
  add_library(doppio_plugin INTERFACE)
  add_library(doppio::plugin ALIAS doppio_plugin)
  if(BUILD_SHARED_LIBS)
    target_link_libraries(doppio_plugin INTERFACE doppio)
  else()
    target_compile_features(doppio_plugin INTERFACE cxx_std_20)
    target_include_directories(doppio_plugin INTERFACE
      $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/core/include>)
    if(APPLE)
      target_compile_options(doppio_plugin INTERFACE -fexperimental-library)
      target_link_options(doppio_plugin INTERFACE LINKER:-undefined,dynamic_lookup)
    endif()
  endif()
endif()

add_subdirectory(proto)
add_subdirectory(core)
add_subdirectory(operators)
if(DOPPIO_MPI AND NOT "collective" IN_LIST DOPPIO_BUILT_FAMILIES)
  message(FATAL_ERROR "DOPPIO_MPI needs the family 'collective' in DOPPIO_FAMILIES")
endif()
add_subdirectory(interop)
add_subdirectory(interop/c)
if(PROJECT_IS_TOP_LEVEL OR DOPPIO_INSTALL)
  add_subdirectory(cli)
else()
  add_subdirectory(cli EXCLUDE_FROM_ALL)
endif()
if(PROJECT_IS_TOP_LEVEL)
  add_subdirectory(benchmarks)
  add_subdirectory(examples/classify)
  add_subdirectory(examples/sharded_dlrm)
endif()
if(DOPPIO_PYTHON)
  add_subdirectory(python)
endif()
if(DOPPIO_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(DOPPIO_INSTALL AND TARGET doppio_program)
  include(cmake/install.cmake)
endif()
