# The C interface, as a shared library. It takes the objects of a static build as they are.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(doppio_c SHARED ${sources})
add_library(doppio::c ALIAS doppio_c)
set_target_properties(doppio_c PROPERTIES
  EXPORT_NAME c
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
  VISIBILITY_INLINES_HIDDEN ON)
doppio_compiler_options(doppio_c)
target_compile_definitions(doppio_c PRIVATE DOPPIO_BUILDING_C)
target_include_directories(doppio_c
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/core/include>
  PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(doppio_c PRIVATE doppio)
if(NOT PROJECT_IS_TOP_LEVEL AND NOT DOPPIO_INSTALL)
  set_target_properties(doppio_c PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
