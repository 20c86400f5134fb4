# The extension module, and the rules that make a wheel. docs/python.md describes both.
if(BUILD_SHARED_LIBS OR NOT DOPPIO_FAMILIES STREQUAL "all")
  message(FATAL_ERROR "DOPPIO_PYTHON needs a static build with all operator families")
endif()
find_package(Python 3.9 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_folder OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind 2.5 CONFIG REQUIRED HINTS ${nanobind_folder})

file(GLOB sources CONFIGURE_DEPENDS native/*.cc)
nanobind_add_module(doppio_python NOMINSIZE PROTECT_STACK NB_SUPPRESS_WARNINGS NB_DOMAIN doppio
  ${sources})
doppio_compiler_options(doppio_python)
target_include_directories(doppio_python PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(doppio_python PRIVATE doppio::doppio nlohmann_json::nlohmann_json Python::NumPy)

# glog ends the process if another package has loaded another version of it, since both define the
# same flags. So the module does without.
set_property(SOURCE ${PROJECT_SOURCE_DIR}/core/api/net.cc TARGET_DIRECTORY doppio_library
  APPEND PROPERTY COMPILE_DEFINITIONS DOPPIO_WITHOUT_GLOG)
if(APPLE)
  target_link_options(doppio_python PRIVATE LINKER:-dead_strip_dylibs)
elseif(NOT WIN32)
  set(exports ${CMAKE_CURRENT_SOURCE_DIR}/native/exports.map)
  target_link_options(doppio_python PRIVATE
    LINKER:--as-needed LINKER:-Bsymbolic LINKER:--version-script=${exports})
  set_property(TARGET doppio_python APPEND PROPERTY LINK_DEPENDS ${exports})
endif()

# With a copy of the Python files beside the module, PYTHONPATH=BUILD/python imports the package.
set(package ${CMAKE_CURRENT_BINARY_DIR}/doppio)
set_target_properties(doppio_python PROPERTIES
  OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY $<1:${package}>)
add_custom_target(doppio_python_files
  COMMAND ${CMAKE_COMMAND} -E copy_directory ${CMAKE_CURRENT_SOURCE_DIR}/doppio ${package}
  COMMAND ${CMAKE_COMMAND} -E copy_directory ${PROJECT_SOURCE_DIR}/core/include ${package}/include)
add_dependencies(doppio_python doppio_python_files)

if(SKBUILD)
  set_target_properties(doppio_python doppio_program PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS doppio_python LIBRARY DESTINATION doppio)
  install(TARGETS doppio_program RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR})
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/core/include DESTINATION doppio) # For plug-ins.
endif()
