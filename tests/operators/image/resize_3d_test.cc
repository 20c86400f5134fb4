#include <gtest/gtest.h>

#include "doppio/testing/op_tester.h"

namespace doppio {
namespace {

TEST(ResizeNearest3D, KeepsEachChannelsFramesApart) {
  OpTester("ResizeNearest3D")
      .Arg("temporal_scale", 1.5f)
      .Arg("width_scale", 2.0f)
      .Input<float>("X", {1, 2, 2, 1, 1}, {1, 2, 3, 4})
      .Expect<float>("Y", {1, 2, 3, 1, 2}, {1, 1, 1, 1, 2, 2, 3, 3, 3, 3, 4, 4});
  OpTester("ResizeNearest3D")
      .Arg("temporal_scale", 2.0f)
      .Arg("height_scale", 2.0f)
      .Arg("width_scale", 2.0f)
      .Input<float>("X", {1, 2, 1, 1, 1}, {1, 2})
      .Expect<float>("Y", {1, 2, 2, 2, 2}, {1, 1, 1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 2, 2, 2, 2});
}

}  // namespace
}  // namespace doppio
