# The installed package, and the .deb that CPack makes of it.
include(CMakePackageConfigHelpers)
set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/doppio)

set_target_properties(doppio_library PROPERTIES EXPORT_NAME library)
set(targets doppio doppio_library doppio_c)
if(TARGET doppio_plugin)
  set_target_properties(doppio_plugin PROPERTIES EXPORT_NAME plugin)
  list(APPEND targets doppio_plugin)
endif()
install(TARGETS ${targets} EXPORT doppio-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
# All that `cmake --install` needs to have been built.
add_custom_target(installable)
add_dependencies(installable doppio_program doppio_c)
install(EXPORT doppio-targets NAMESPACE doppio:: DESTINATION ${config_folder})
if(TARGET doppio_testing)
  set_target_properties(doppio_testing PROPERTIES EXPORT_NAME testing)
  add_dependencies(installable doppio_testing)
  install(TARGETS doppio_testing EXPORT doppio-testing-targets)
  install(EXPORT doppio-testing-targets NAMESPACE doppio:: DESTINATION ${config_folder})
endif()

get_property(dependencies GLOBAL PROPERTY DOPPIO_DEPENDENCIES)
if(BUILD_SHARED_LIBS)
  list(FILTER dependencies INCLUDE REGEX "Threads|Protobuf") # The others are private.
  file(RELATIVE_PATH to_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_property(TARGET doppio_program APPEND PROPERTY
    INSTALL_RPATH $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>/${to_libraries})
  set_property(TARGET doppio_c APPEND PROPERTY
    INSTALL_RPATH $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>)
endif()
list(JOIN dependencies "\n" dependencies)
# Dependencies from outside the system's folders must still be found after installation.
set_target_properties(doppio_program doppio_library doppio_c
  PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS doppio_program)

configure_file(cmake/doppio-config.cmake.in doppio-config.cmake @ONLY)
write_basic_package_version_file(doppio-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/Findcpuinfo.cmake ${PROJECT_BINARY_DIR}/doppio-config.cmake
  ${PROJECT_BINARY_DIR}/doppio-config-version.cmake DESTINATION ${config_folder})

set(pc_folder ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
file(RELATIVE_PATH pc_to_prefix ${pc_folder} ${CMAKE_INSTALL_PREFIX})
file(RELATIVE_PATH pc_to_includes ${pc_folder} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/doppio.pc.in doppio.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/doppio.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# The public headers, and those of detail/ that they include.
set(include_folder ${PROJECT_SOURCE_DIR}/core/include)
file(GLOB headers CONFIGURE_DEPENDS RELATIVE ${include_folder}
  ${include_folder}/doppio/*.h ${include_folder}/doppio/testing/*.h)
set(installed "")
while(headers)
  list(POP_FRONT headers header)
  if(NOT header IN_LIST installed)
    list(APPEND installed ${header})
    cmake_path(GET header PARENT_PATH folder)
    install(FILES ${include_folder}/${header} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/${folder})
    file(STRINGS ${include_folder}/${header} included REGEX "^#include \"doppio/detail/")
    list(TRANSFORM included REPLACE "^[^\"]*\"([^\"]*)\".*$" "\\1")
    list(APPEND headers ${included})
  endif()
endwhile()
install(DIRECTORY ${PROJECT_BINARY_DIR}/generated/doppio TYPE INCLUDE
  FILES_MATCHING PATTERN *.h PATTERN *.proto)
install(FILES README.md CHANGELOG.md CONTRIBUTING.md LICENSE TYPE DOC)
install(DIRECTORY docs TYPE DOC)
# The copy beside the manual is the one that its links lead to.
foreach(folder ${CMAKE_INSTALL_DATADIR}/doppio ${CMAKE_INSTALL_DOCDIR})
  install(DIRECTORY examples DESTINATION ${folder} REGEX "/(build|target|__pycache__)$" EXCLUDE)
endforeach()

if(PROJECT_IS_TOP_LEVEL AND CMAKE_SYSTEM_NAME STREQUAL "Linux")
  set(CPACK_GENERATOR DEB)
  set(CPACK_PACKAGE_CONTACT "The Doppio authors")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "The doppio program, with the C++ library and its headers.")
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS libgtest-dev)
  set(CPACK_DEBIAN_PACKAGE_DEPENDS libprotobuf-dev)
  if(NOT BUILD_SHARED_LIBS)
    string(APPEND CPACK_DEBIAN_PACKAGE_DEPENDS
      ", libgflags-dev, libgoogle-glog-dev, libunwind-dev, libhwy-dev, nlohmann-json3-dev"
      ", libcpuinfo-dev")
    if(DOPPIO_MPI)
      string(APPEND CPACK_DEBIAN_PACKAGE_DEPENDS ", libopenmpi-dev")
    endif()
  endif()
  include(CPack)
endif()
