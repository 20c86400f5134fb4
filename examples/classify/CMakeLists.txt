# A project of its own against an installed Doppio, and a part of Doppio's build. It needs stb_image
# as a library, as Debian's libstb-dev has it.
cmake_minimum_required(VERSION 3.25)
if(NOT TARGET doppio::doppio)
  project(classify LANGUAGES CXX)
  find_package(doppio REQUIRED)
  set(required REQUIRED)
endif()

find_path(STB_INCLUDE_DIR stb_image.h PATH_SUFFIXES stb ${required})
find_library(STB_LIBRARY stb ${required})
if(STB_INCLUDE_DIR AND STB_LIBRARY)
  add_executable(classify classify.cc)
  target_include_directories(classify SYSTEM PRIVATE ${STB_INCLUDE_DIR})
  target_link_libraries(classify PRIVATE doppio::doppio ${STB_LIBRARY})
  if(doppio_SOURCE_DIR)
    doppio_compiler_options(classify)
  endif()
endif()
