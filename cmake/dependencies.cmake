# find_package for something that the library links. Whoever links the installed static library
# needs it too, so doppio-config.cmake repeats each call that succeeds.
macro(doppio_find_package name)
  find_package(${name} ${ARGN})
  if(${name}_FOUND)
    set(arguments ${name} ${ARGN})
    list(REMOVE_ITEM arguments REQUIRED QUIET)
    list(JOIN arguments " " arguments)
    set_property(GLOBAL APPEND PROPERTY DOPPIO_DEPENDENCIES "find_dependency(${arguments})")
  endif()
endmacro()

doppio_find_package(Threads REQUIRED)
# Newer Protobuf links only through its own config file, which Debian's lacks.
doppio_find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  doppio_find_package(Protobuf MODULE REQUIRED)
endif()
list(APPEND CMAKE_MODULE_PATH ${CMAKE_CURRENT_LIST_DIR})
doppio_find_package(cpuinfo MODULE REQUIRED)
doppio_find_package(gflags CONFIG REQUIRED)
doppio_find_package(glog CONFIG REQUIRED)
doppio_find_package(hwy CONFIG REQUIRED)
doppio_find_package(nlohmann_json CONFIG REQUIRED)
if(DOPPIO_MPI)
  set(MPI_CXX_SKIP_MPICXX ON CACHE BOOL "Leave out MPI's obsolete C++ bindings")
  doppio_find_package(MPI REQUIRED COMPONENTS CXX)
endif()

# A project that includes Doppio may have brought its own.
if(NOT TARGET GTest::gtest)
  find_package(GTest CONFIG QUIET)
endif()
# xxHash is used as a lone header, so a cross build can take the build machine's.
find_file(DOPPIO_XXHASH_HEADER xxhash.h PATHS /usr/include CMAKE_FIND_ROOT_PATH_BOTH REQUIRED)
configure_file(${DOPPIO_XXHASH_HEADER} ${PROJECT_BINARY_DIR}/generated/xxhash.h COPYONLY)
