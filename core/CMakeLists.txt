file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX "/core/testing/")
if(WIN32)
  list(FILTER sources EXCLUDE REGEX "/core/platform/posix/")
else()
  list(FILTER sources EXCLUDE REGEX "/core/platform/windows/")
endif()
target_sources(doppio_library PRIVATE ${sources})
target_link_libraries(doppio_library
  PUBLIC Threads::Threads
  PRIVATE glog::glog hwy::hwy nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})

if(TARGET GTest::gtest)
  file(GLOB sources CONFIGURE_DEPENDS testing/*.cc)
  add_library(doppio_testing STATIC ${sources})
  add_library(doppio::testing ALIAS doppio_testing)
  doppio_compiler_options(doppio_testing)
  target_link_libraries(doppio_testing PUBLIC doppio GTest::gtest)
endif()
