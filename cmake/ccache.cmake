# Uses ccache where it is installed, with paths relative to the checkout, so that a clone in another
# folder finds the same objects. -DDOPPIO_CCACHE=OFF turns it off.
find_program(DOPPIO_CCACHE ccache)
if(DOPPIO_CCACHE AND CMAKE_HOST_UNIX AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR})
  # Full debug information names the checkout, so it cannot be shared.
  if(NOT CMAKE_BUILD_TYPE MATCHES "Deb")
    list(APPEND CMAKE_CXX_COMPILER_LAUNCHER CCACHE_NOHASHDIR=1)
  endif()
  list(APPEND CMAKE_CXX_COMPILER_LAUNCHER ${DOPPIO_CCACHE})
endif()
