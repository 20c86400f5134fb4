# Defines cpuinfo::cpuinfo. The library has a package file of its own, but Debian 12's names paths
# that do not exist, and stops CMake.
find_path(cpuinfo_INCLUDE_DIR cpuinfo.h)
find_library(cpuinfo_LIBRARY cpuinfo)
find_library(cpuinfo_CLOG_LIBRARY clog)  # A static cpuinfo from before 2023 needs it.

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(cpuinfo REQUIRED_VARS cpuinfo_LIBRARY cpuinfo_INCLUDE_DIR)

if(cpuinfo_FOUND AND NOT TARGET cpuinfo::cpuinfo)
  add_library(cpuinfo::cpuinfo UNKNOWN IMPORTED)
  set_target_properties(cpuinfo::cpuinfo PROPERTIES
    IMPORTED_LOCATION ${cpuinfo_LIBRARY}
    INTERFACE_INCLUDE_DIRECTORIES ${cpuinfo_INCLUDE_DIR})
  if(cpuinfo_CLOG_LIBRARY)
    target_link_libraries(cpuinfo::cpuinfo INTERFACE ${cpuinfo_CLOG_LIBRARY})
  endif()
endif()
