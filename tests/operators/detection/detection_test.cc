#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "doppio/testing/op_tester.h"

namespace doppio {
namespace {

constexpr int64_t kHeight = 9, kWidth = 21, kChannels = 83;

// `at(h, w)` interpolated at a place, or 0 beyond a pixel's distance from the map.
template <class F>
double Interpolate(const F& at, double y, double x) {
  if (y < -1 || y > kHeight || x < -1 || x > kWidth) return 0;
  y = std::clamp<double>(y, 0, kHeight - 1);
  x = std::clamp<double>(x, 0, kWidth - 1);
  const auto along = [&](double row) {
    return std::lerp(at(row, std::floor(x)), at(row, std::ceil(x)), x - std::floor(x));
  };
  return std::lerp(along(std::floor(y)), along(std::ceil(y)), y - std::floor(y));
}

// Two rows of three bins over each region, at a spatial scale of a half.
Tensor AlignRegions(const Tensor& x, const std::vector<float>& rois, bool nhwc, int ratio) {
  std::vector<float> result;
  for (size_t first = 0; first < rois.size(); first += 5) {
    const float* roi = &rois[first];
    const double height = std::max((roi[4] - roi[2]) / 2.0, 1.0) / 2;
    const double width = std::max((roi[3] - roi[1]) / 2.0, 1.0) / 3;
    const double down = ratio > 0 ? ratio : std::ceil(height);
    const double across = ratio > 0 ? ratio : std::ceil(width);
    for (int i = 0; i < 6 * kChannels; ++i) {
      const int64_t c = nhwc ? i % kChannels : i / 6, bin = nhwc ? i / kChannels : i % 6;
      const auto at = [&](double h, double w) -> double {
        const auto pixel = static_cast<int64_t>(h * kWidth + w);
        return x.values<float>()[static_cast<int64_t>(roi[0]) * kChannels * kHeight * kWidth +
                                 (nhwc ? pixel * kChannels + c : c * kHeight * kWidth + pixel)];
      };
      const double top = roi[2] / 2 + (bin < 3 ? 0 : height);
      const double left = roi[1] / 2 + static_cast<double>(bin % 3) * width;
      double sum = 0;
      for (int h = 0; h < down; ++h) {
        for (int w = 0; w < across; ++w) {
          sum +=
              Interpolate(at, top + (h + 0.5) * height / down, left + (w + 0.5) * width / across);
        }
      }
      result.push_back(static_cast<float>(sum / down / across));
    }
  }
  const int64_t count = std::ssize(rois) / 5;
  return MakeTensor(nhwc ? Shape{count, 2, 3, kChannels} : Shape{count, kChannels, 2, 3}, result);
}

TEST(RoIAlignTest, MatchesReference) {
  const std::vector<float> rois = {0,  0,  0, 41, 17, 1, 3.3F, 2.1F, 9.7F, 15, 1,  -9, -7,
                                   55, 31, 0, 8,  8,  7, 8.2F, 0,    90,   90, 99, 99};
  for (const bool nhwc : {false, true}) {
    for (const int ratio : {0, 2}) {
      const Shape shape =
          nhwc ? Shape{2, kHeight, kWidth, kChannels} : Shape{2, kChannels, kHeight, kWidth};
      OpTester align("RoIAlign");
      align.Arg("order", nhwc ? "NHWC" : "NCHW").Arg("sampling_ratio", ratio).Within(1e-5);
      align.Arg("pooled_h", 2).Arg("pooled_w", 3).Arg("spatial_scale", 0.5);
      align.RandomInput<float>("X", shape, -1, 1).Input("rois", {5, 5}, rois);
      align.Expect("Y", AlignRegions(align.input("X"), rois, nhwc, ratio));
    }
  }
}

OpTester OnRamp(const char* type, const std::vector<float>& roi) {
  return OpTester(type)
      .Input<float>("X", {1, 1, 1, 4}, {0, 1, 2, 3})
      .Input("rois", {1, std::ssize(roi)}, roi);
}

TEST(RoIAlignTest, ShiftsWhenAligned) {
  OnRamp("RoIAlign", {1, 0, 2, 1}).Expect<float>("Y", {1, 1, 1, 1}, {1.5});
  OnRamp("RoIAlign", {1, 0, 2, 1}).Arg("aligned", 1).Expect<float>("Y", {1, 1, 1, 1}, {1});
}

TEST(RoIAlignTest, ALargeBinDoesNotDrift) {
  OpTester("RoIAlign")
      .Within(0, 2e-5)
      .Input<float>("X", {1, 1, 500, 500}, std::vector(500 * 500, 200.7F))
      .Input<float>("rois", {1, 4}, {0, 0, 499, 499})
      .Expect<float>("Y", {1, 1, 1, 1}, {200.7F});
}

TEST(RoIAlignTest, RejectsWildRegions) {
  for (const char* type : {"RoIAlign", "RoIPool"}) {
    OnRamp(type, {1, 0, 0, 1, 1}).ExpectError("region 0 is in image 1 but there are 1 images");
    OnRamp(type, {kNan, 0, 1, 1}).ExpectError("cannot");
    OnRamp(type, {0, 0, 1}).ExpectError("[R, 4] or [R, 5]");
  }
  OnRamp("RoIAlign", {0, 0, 1e30F, 1}).ExpectError("cannot sample");
}

TEST(RoIAlignTest, RequantizesBytes) {
  OpTester("Int8RoIAlign")
      .Arg("Y_scale", 0.25)
      .Arg("Y_zero_point", 100)
      .Input<uint8_t>("X", {1, 1, 2, 3}, {10, 0, 250, 20, 10, 250}, Quantization::PerTensor(1, 10))
      .Input<float>("rois", {1, 4}, {0, 0, 1, 1})
      .Expect<uint8_t>("Y", {1, 1, 1, 3}, {120, 80, 255}, Quantization::PerTensor(0.25, 100));
}

TEST(RoIPoolTest, TakesTheGreatestOfEachBin) {
  OnRamp("RoIPool", {0, 0, 5, 0})
      .Arg("pooled_w", 3)
      .Expect<float>("Y", {1, 1, 1, 3}, {1, 3, 0})
      .Expect<int32_t>("argmaxes", {1, 1, 1, 3}, {1, 3, -1});
}

TEST(BBoxTransformTest, MovesStretchesAndClips) {
  OpTester("BBoxTransform")
      .Floats("weights", {2, 2, 1, 1})
      .Arg("apply_scale", 0)
      .Arg("legacy_plus_one", 0)
      .Within(1e-4)
      .Input<float>("rois", {1, 5}, {1, 20, 20, 40, 60})
      .Input<float>("deltas", {1, 8}, {1, 0, 0, std::log(0.5F), 0, 0, 99, 99})
      .Input<float>("im_info", {2, 3}, {1, 1, 1, 100, 200, 2})
      .Expect<float>("boxes", {1, 8}, {15, 15, 25, 25, 0, 0, 100, 50})
      .Expect<float>("splits", {2}, {0, 1});
}

OpTester ProposalsInARow(const std::vector<float>& scores, const char* type = "GenerateProposals") {
  const int64_t places = std::ssize(scores);
  return OpTester(type)
      .Arg("spatial_scale", 0.5)
      .Arg("min_size", 0)
      .Input("scores", {1, 1, 1, places}, scores)
      .Input("deltas", {1, 4, 1, places}, std::vector<float>(4 * scores.size()))
      .Input<float>("im_info", {1, 3}, {100, 1000, 1})
      .Input<float>("anchors", {1, 4}, {0, 0, 19, 9})
      .Outputs({"rois", "probs"});
}

TEST(GenerateProposalsTest, SuppressesNeighboursOfBetterAnchors) {
  ProposalsInARow({0.5, 0.75, 0.5, 0.25})
      .Expect<float>("rois", {2, 5}, {0, 2, 0, 21, 9, 0, 6, 0, 25, 9})
      .Expect<float>("probs", {2}, {0.75, 0.25});
}

TEST(GenerateProposalsTest, AnswersToItsOlderName) {
  ProposalsInARow({0.5, 0.75}, "GenerateProposalsCPP").Expect<float>("probs", {1}, {0.75});
}

TEST(GenerateProposalsTest, KeepsToItsLimits) {
  const std::vector<float> ties(100, 1);
  ProposalsInARow(ties).Expect("probs", {50}, std::vector<float>(50, 1));
  ProposalsInARow(ties).Arg("pre_nms_topN", 3).Expect<float>("probs", {2}, {1, 1});
  ProposalsInARow(ties).Arg("post_nms_topN", 1).Expect<float>("rois", {1, 5}, {0, 0, 0, 19, 9});
  ProposalsInARow(ties).Arg("min_size", 11).Expect<float>("rois", {0, 5}, {});
}

// Rows 0 and 1 overlap by a half.
OpTester Detections() {
  return OpTester("BoxWithNMSLimit")
      .Arg("cls_agnostic_bbox_reg", 1)
      .Input<float>("S", {3, 3}, {1, 0.5, 0.25, 1, 0.75, 0, 1, 0.125, 0.875})
      .Input<float>("B", {3, 4}, {0, 0, 9, 9, 0, 0, 9, 4, 20, 20, 29, 29})
      .Outputs({"scores", "boxes", "classes", "splits", "keeps", "sizes"});
}

TEST(BoxWithNmsLimitTest, SuppressesWithinEachClass) {
  Detections()
      .Expect<float>("scores", {4}, {0.75, 0.125, 0.875, 0.25})
      .Expect<float>("classes", {4}, {1, 1, 2, 2})
      .Expect<int32_t>("keeps", {4}, {1, 2, 2, 0})
      .Expect<int32_t>("sizes", {1, 3}, {0, 2, 2});
}

TEST(BoxWithNmsLimitTest, KeepsEachImagesBest) {
  Detections()
      .Arg("detections_per_im", 1)
      .Input<float>("batch", {3}, {2, 0, 1})
      .Expect<float>("boxes", {2, 4}, {0, 0, 9, 4, 20, 20, 29, 29})
      .Expect<float>("splits", {3}, {1, 0, 1});
}

TEST(BoxWithNmsLimitTest, SoftensScores) {
  Detections()
      .Arg("soft_nms_enabled", 1)
      .Expect<float>("scores", {5}, {0.75, 0.25, 0.125, 0.875, 0.25});
}

TEST(BoxWithNmsLimitTest, RejectsBadInputs) {
  Detections().Input<float>("batch", {1}, {2}).ExpectError("sums to 2 but there are 3 rows");
  Detections().Input<int32_t>("batch", {2}, {-1, 4}).ExpectError("holds -1");
  Detections().Arg("cls_agnostic_bbox_reg", 0).ExpectError("need boxes of the shape [3, 12]");
}

TEST(PyramidTest, CollectsAndDistributes) {
  OpTester("CollectAndDistributeFpnRpnProposals")
      .Arg("rpn_max_level", 3)
      .Arg("roi_min_level", 3)
      .Arg("roi_max_level", 4)
      .Arg("rpn_post_nms_topN", 2)
      .Input<float>("rois2", {2, 5}, {0, 0, 0, 9, 9, 1, 0, 0, 19, 19})
      .Input<float>("rois3", {1, 5}, {0, 0, 0, 999, 999})
      .Input<float>("scores2", {2}, {-1, 2})
      .Input<float>("scores3", {1}, {3})
      .Outputs({"rois", "small", "large", "restore"})
      .Expect<float>("rois", {2, 5}, {0, 0, 0, 999, 999, 1, 0, 0, 19, 19})
      .Expect<float>("small", {1, 5}, {1, 0, 0, 19, 19})
      .Expect<int32_t>("restore", {2}, {1, 0});
}

TEST(PyramidTest, RejectsTheWrongNumberOfLevels) {
  OpTester("DistributeFpnProposals")
      .Input<float>("rois", {0, 4}, {})
      .Outputs({"level", "restore"})
      .ExpectLoadError("from 2 to 5 do not match the 1 levels");
}

TEST(PyramidTest, PermutesABatch) {
  const OpTester permute = OpTester("BatchPermutation").Input<float>("X", {2, 2}, {1, 2, 3, 4});
  OpTester(permute).Input<int32_t>("I", {2}, {1, 0}).Expect<float>("Y", {2, 2}, {3, 4, 1, 2});
  OpTester(permute).Input<int32_t>("I", {2}, {2, 0}).ExpectError("index 2 is out of range");
}

TEST(HeatmapMaxKeypointTest, FindsTheTopOfAParaboloid) {
  std::vector<float> map;
  float total = 0;
  for (int y = 0; y < 7; ++y) {
    for (int x = 0; x < 7; ++x) {
      map.push_back(static_cast<float>(2 - std::pow(x - 4.25, 2) - std::pow(y - 2.75, 2)));
      total += std::exp(map.back());
    }
  }
  OpTester("HeatmapMaxKeypoint")
      .Arg("should_output_softmax", 1)
      .Within(1e-5)
      .Input("maps", {1, 1, 7, 7}, map)
      .Input<float>("boxes", {1, 4}, {10, 20, 24, 27})
      .Expect<float>("Y", {1, 4, 1}, {19.5, 23.25, 2, std::exp(1.875F) / total});
}

}  // namespace
}  // namespace doppio
