cmake_minimum_required(VERSION 3.25)
project(host LANGUAGES CXX)

find_package(Protobuf REQUIRED)
find_package(gflags REQUIRED)
find_package(glog REQUIRED)
find_package(GTest REQUIRED)
find_package(doppio REQUIRED)

enable_testing()
add_executable(host host_test.cc caffe2.proto)
protobuf_generate(TARGET host)
target_include_directories(host PRIVATE ${PROJECT_BINARY_DIR})
target_link_libraries(host PRIVATE
  doppio::doppio gflags glog::glog GTest::gtest protobuf::libprotobuf)
add_test(NAME host COMMAND host --threads=2)

# Doppio must also link into a host's own shared library.
add_library(module MODULE ../consumer/main.cc)
target_link_libraries(module PRIVATE doppio::doppio)
target_link_options(module PRIVATE LINKER:--no-undefined)
