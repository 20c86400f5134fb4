#include <gtest/gtest.h>

#include <numbers>
#include <string>
#include <vector>

#include "doppio/testing/op_tester.h"

namespace doppio {
namespace {

// A square and the same one turned by 45 degrees share an octagon, and overlap by 1 / sqrt(2).
TEST(RotatedBoxes, OverlapExactly) {
  const float overlap = 1 / std::numbers::sqrt2_v<float>;
  const auto with = [](float nms) {
    return OpTester("BoxWithNMSLimit")
        .Within(1e-6)
        .Arg("rotated", 1)
        .Arg("nms", nms)
        .Arg("cls_agnostic_bbox_reg", 1)
        .Input<float>("S", {3, 2}, {0, 1, 0, 0.5f, 0, 0.25f})
        .Input<float>("B", {3, 5}, {9, 9, 4, 4, 10, 9, 9, 4, 4, 55, 30, 9, 4, 4, 0})
        .Outputs({"s", "b", "c"});
  };
  with(overlap + 1e-4f).Expect<float>("s", {3}, {1, 0.5f, 0.25f});
  with(overlap - 1e-4f).Expect<float>("b", {2, 5}, {9, 9, 4, 4, 10, 30, 9, 4, 4, 0});
  with(0.1f).Arg("soft_nms_enabled", 1).Expect<float>("s", {3}, {1, 0.25f, 0.5f * (1 - overlap)});
}

TEST(RotatedBoxes, WrapTheirAnglesAndAreClippedOnlyIfUpright) {
  const float quarter = std::numbers::pi_v<float> / 2;
  OpTester("BBoxTransform")
      .Within(1e-4)
      .Arg("rotated", 1)
      .Arg("legacy_plus_one", 0)
      .Input<float>("R", {2, 5}, {2, 9, 8, 4, 0, 2, 9, 8, 4, 30})
      .Input<float>("D", {2, 5}, {0, 0.5f, 0, 0, 0, 0, 0, 0, 0, quarter})
      .Input<float>("I", {1, 3}, {50, 50, 1})
      .Expect<float>("Y", {2, 5}, {3, 11, 6, 4, 0, 2, 9, 8, 4, -60});
  OpTester("GenerateProposals")
      .Arg("min_size", 1.0f)
      .Input<float>("S", {1, 1, 1, 2}, {1, 2})
      .Input<float>("D", {1, 5, 1, 2}, std::vector<float>(10))
      .Input<float>("I", {1, 3}, {50, 50, 1})
      .Input<float>("A", {1, 5}, {8, 8, 4, 2, 30})
      .Outputs({"R", "P"})
      .Expect<float>("R", {2, 6}, {0, 24, 8, 4, 2, 30, 0, 8, 8, 4, 2, 30});
}

TEST(RoIAlignRotated, IsRoIAlignForUprightRegionsAndTurnsCounterClockwise) {
  for (const std::string order : {"NCHW", "NHWC"}) {
    for (const int side : {6, 30}) {  // Regions read much or little of the map.
      const Tensor x = RandomTensor(
          {DType::kFloat, order == "NCHW" ? Shape{2, 3, side, side} : Shape{2, side, side, 3}}, -1,
          1, 1);
      const auto of = [&](const char* type) {
        return OpTester(type)
            .Within(1e-5)
            .Arg("order", order)
            .Arg("aligned", 1)
            .Arg("pooled_h", 2)
            .Arg("pooled_w", 3)
            .Input("X", x);
      };
      of("RoIAlignRotated")
          .Input<float>("R", {1, 6}, {1, 4, 2, 7, 5, 0})
          .Expect("Y",
                  of("RoIAlign").Input<float>("R", {1, 5}, {1, 0.5f, -0.5f, 7.5f, 4.5f}).Run()[0]);
    }
  }
  OpTester("RoIAlignRotated")
      .Within(1e-5)
      .Arg("aligned", 1)
      .Arg("pooled_h", 2)
      .Arg("pooled_w", 2)
      .Input<float>("X", {1, 1, 2, 2}, {1, 2, 3, 4})
      .Input<float>("R", {1, 5}, {1, 1, 2, 2, 90})
      .Expect<float>("Y", {1, 1, 2, 2}, {3, 1, 4, 2});
}

}  // namespace
}  // namespace doppio
