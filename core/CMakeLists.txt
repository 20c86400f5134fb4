file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX "/core/testing/")
if(WIN32)
  list(FILTER sources EXCLUDE REGEX "/core/platform/posix/")
else()
  list(FILTER sources EXCLUDE REGEX "/core/platform/windows/")
endif()
target_sources(doppio_library PRIVATE ${sources})
if(Protobuf_VERSION VERSION_GREATER_EQUAL 4 AND NOT MSVC)
  # New Protobuf deprecates ParseInfoTree::GetLocation, and 3.21 lacks its replacement.
  set_source_files_properties(io/net_proto.cc TARGET_DIRECTORY doppio_library
    PROPERTIES COMPILE_OPTIONS -Wno-deprecated-declarations)
endif()
target_link_libraries(doppio_library
  PUBLIC Threads::Threads
  PRIVATE cpuinfo::cpuinfo glog::glog hwy::hwy nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})

if(TARGET GTest::gtest)
  file(GLOB sources CONFIGURE_DEPENDS testing/*.cc)
  add_library(doppio_testing STATIC ${sources})
  add_library(doppio::testing ALIAS doppio_testing)
  doppio_compiler_options(doppio_testing)
  target_include_directories(doppio_testing PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(doppio_testing PUBLIC doppio GTest::gtest)
  if(NOT PROJECT_IS_TOP_LEVEL AND NOT DOPPIO_INSTALL)
    set_target_properties(doppio_testing PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
endif()
