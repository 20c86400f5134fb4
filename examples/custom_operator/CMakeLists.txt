# A project of its own that adds an operator to an installed Doppio. See docs/building.md.
cmake_minimum_required(VERSION 3.25)
project(custom_operator LANGUAGES CXX)

find_package(doppio REQUIRED COMPONENTS testing)
enable_testing()

# The operator registers itself. An OBJECT library is always linked whole, while a STATIC one would
# be dropped, since nothing refers to it.
add_library(soft_shrink OBJECT soft_shrink.cc)
target_link_libraries(soft_shrink PUBLIC doppio::doppio)

add_executable(soft_shrink_test soft_shrink_test.cc)
target_link_libraries(soft_shrink_test PRIVATE soft_shrink doppio::testing GTest::gtest_main)
add_test(NAME soft_shrink_test COMMAND soft_shrink_test)

add_executable(run_net run_net.cc)
target_link_libraries(run_net PRIVATE soft_shrink)
add_test(NAME run_net COMMAND run_net ${PROJECT_SOURCE_DIR}/net.pbtxt)

# A plugin shares the library of the program that loads it. On Windows that needs a shared build.
if(TARGET doppio::plugin)
  add_library(soft_shrink_plugin MODULE soft_shrink.cc)
  target_link_libraries(soft_shrink_plugin PRIVATE doppio::plugin)
endif()
