#include <hwy/cache_control.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "doppio/traits.h"
#include "kernels/common/short_copy.h"
#include "kernels/common/stores.h"
#include "operators/detection/boxes.h"

// The operators that move regions between the levels of a feature pyramid.

namespace doppio {
namespace {

struct Levels {
  int64_t min, max;

  void Expect(const char* name, const char* what, size_t count) const {
    DOPPIO_CHECK(min >= 0 && min <= max && max < 1000, name, " from ", min, " to ", max,
                 " are out of range");
    DOPPIO_CHECK(std::cmp_equal(count, max - min + 1), name, " from ", min, " to ", max,
                 " do not match the ", count, " levels of ", what);
  }
};

struct Pyramid : BoxConvention {
  bool collects = false, distributes = false;
  Levels rpn{2, 6}, roi{2, 5};
  int64_t limit = 2000, canonical_scale = 224, canonical_level = 4;

  void Configure(Setup& setup) {
    const size_t inputs = setup.spec().inputs.size(), outputs = setup.spec().outputs.size();
    if (collects) {
      DOPPIO_CHECK(inputs % 2 == 0, "expected regions and scores for each level but got ", inputs,
                   " inputs");
      rpn.Expect("the RPN levels", "inputs", inputs / 2);
    }
    if (distributes) roi.Expect("the RoI levels", "outputs", outputs - (collects ? 2 : 1));
  }

  std::span<const float> Collect(const OpContext& ctx) const {
    const int levels = ctx.input_count() / 2;
    int64_t total = 0;
    for (int i = 0; i < levels; ++i) {
      const Shape &rois = ctx.InputShape(i), &scores = ctx.InputShape(levels + i);
      DOPPIO_CHECK(rois == Shape({scores.size(), 5}), "expected the shape [", scores.size(),
                   ", 5] for ", Quoted(ctx.InputName(i)), ", a region for each score, but got ",
                   rois);
      total += rois[0];
    }
    Ranking::CheckCount(total);
    const Scratch<float> scores(total);
    const Scratch<const float*> rows(total);
    for (int level = 0, i = 0; level < levels; ++level) {
      const float* row = ctx.Input<float>(level).data();
      for (const float score : ctx.Input<float>(levels + level)) {
        scores.data()[i] = score;
        rows.data()[i++] = std::exchange(row, row + 5);
      }
    }
    const Ranking ranking(scores.span(), limit);
    const std::span<const int32_t> best = ranking.positions();
    const std::span<float> rois = MakeFloats(ctx, 0, {std::ssize(best), 5});
    float* to = rois.data();
    for (const int32_t position : best) to = std::copy_n(rows.data()[position], 5, to);
    return rois;
  }

  // Equation 1 of "Feature Pyramid Networks for Object Detection", counted from the lowest level.
  int LevelOf(const Box& box) const {
    const float size = std::sqrt(Area(box)) / static_cast<float>(canonical_scale);
    const float level = std::floor(static_cast<float>(canonical_level) + std::log2(size + 1e-6F));
    if (!(level > static_cast<float>(roi.min))) return 0;
    return static_cast<int>(std::min(level, static_cast<float>(roi.max))) -
           static_cast<int>(roi.min);
  }

  void Distribute(const OpContext& ctx, const Rois& rois, int first_output) const {
    Ranking::CheckCount(rois.count());
    const Scratch<int> levels(rois.count());
    for (int64_t i = 0; i < rois.count(); ++i) levels.data()[i] = LevelOf(rois.box(i));
    const int last_output = ctx.output_count() - 1;
    ctx.MakeOutput(last_output, {DType::kInt32, {rois.count()}});
    const std::span<int32_t> places = ctx.Output<int32_t>(last_output);
    int32_t place = 0;
    for (int level = 0; first_output + level < last_output; ++level) {
      const int64_t count = std::ranges::count(levels.span(), level);
      float* row = MakeFloats(ctx, first_output + level, {count, 5}).data();
      for (int64_t i = 0; i < rois.count(); ++i) {
        if (levels.data()[i] != level) continue;
        row = WriteRoi(rois.raw_image(i), rois.box(i), row);
        places[i] = place++;
      }
    }
  }

  void Run(OpContext& ctx) const {
    if (!collects) return Distribute(ctx, Rois(ctx.Input(0)), 0);
    const std::span<const float> rois = Collect(ctx);
    if (distributes) Distribute(ctx, Rois(Tensor::Borrow<float>(rois, ctx.OutputShape(0))), 1);
  }
};

struct BatchPermutation {
  void Infer(InferContext& ctx) const {
    const Shape &x = ctx.InputShape(0), &indices = ctx.InputShape(1);
    DOPPIO_CHECK(x.rank() > 0 && indices == Shape{x[0]}, "expected an index for each item of ", x,
                 " but got the shape ", indices);
    ctx.SetOutput(0, ctx.InputType(0));
  }

  void Run(OpContext& ctx) const {
    const int64_t count = ctx.Input(1).size();
    if (count == 0) return;
    const int64_t width = ctx.Input(0).size() / count;
    ctx.ParallelFor(count, GrainForBytes(8 * width), [&](Range part) {
      Permute(ctx.Input<float>(0).data(), width, ctx.Input<int32_t>(1), part,
              ctx.Output<float>(0).data());
    });
  }

  static void Permute(const float* x, int64_t width, std::span<const int32_t> indices, Range part,
                      float* y) {
    const bool prefetches = PrefetchDistance(indices.size() * width * sizeof(float)) != 0;
    const int64_t ahead = width < 16 ? 32 : 2;  // In items.
    for (int64_t i = part.begin; i < part.end; ++i) {
      const int64_t index = indices[i];
      DOPPIO_CHECK(index >= 0 && index < std::ssize(indices), "index ", index,
                   " is out of range for ", indices.size(), " items");
      if (prefetches && i + ahead < part.end) {
        const int64_t later = indices[i + ahead];
        if (static_cast<uint64_t>(later) < indices.size()) hwy::Prefetch(x + later * width);
      }
      ShortCopy(x + index * width, width * sizeof(float), y + i * width);
    }
  }
};

void DeclareCollect(const Declaration<Pyramid>& op) {
  op.With(&Pyramid::rpn,
          [](const Declaration<Levels>& levels) {
            levels.Arg("rpn_min_level", &Levels::min, "The first input's level.")
                .Arg("rpn_max_level", &Levels::max, "The last input's level.");
          })
      .Arg("rpn_post_nms_topN", &Pyramid::limit, "The most regions to keep; 0 for all.")
      .IgnoredArg("post_nms_topN")
      .Inputs("proposals", types::kFloat,
              "Each level's regions, as [R, 5], then each one's scores.")
      .Output("rois", "The best regions of all levels and images, by falling score.");
}

void DeclareDistribute(const Declaration<Pyramid>& op) {
  op.With(&Pyramid::roi,
          [](const Declaration<Levels>& levels) {
            levels.Arg("roi_min_level", &Levels::min, "The level for the smallest regions.")
                .Arg("roi_max_level", &Levels::max, "The level for the largest regions.");
          })
      .With(DeclareBoxConvention<Pyramid>)
      .Arg("roi_canonical_scale", &Pyramid::canonical_scale, "The side of a canonical region.")
      .Arg("roi_canonical_level", &Pyramid::canonical_level, "Its level; twice the side, one more.")
      .Outputs("levels",
               "Each level's regions, as [R, 5], then the int32 place of every region in their "
               "concatenation, for BatchPermutation.");
}

DOPPIO_OPERATOR_AS(CollectRpnProposals, Pyramid{{}, true, false})
    .Doc("Merges the proposals from the levels of a feature pyramid.")
    .With(DeclareCollect);

DOPPIO_OPERATOR_AS(DistributeFpnProposals, Pyramid{{}, false, true})
    .Doc("Assigns regions to the levels of a feature pyramid by their size.")
    .Input("rois", types::kFloat, "Rows of (x1, y1, x2, y2), or with the image's index first.")
    .With(DeclareDistribute);

DOPPIO_OPERATOR_AS(CollectAndDistributeFpnRpnProposals, Pyramid{{}, true, true})
    .Doc("CollectRpnProposals, then DistributeFpnProposals.")
    .With(DeclareCollect)
    .With(DeclareDistribute);

DOPPIO_OPERATOR(BatchPermutation)
    .Doc("Reorders a batch: item i of the output is item indices[i] of the input.")
    .Input("X", types::kFloat, "A tensor of at least one dimension.")
    .Input("indices", types::kInt32, "One index for each item.")
    .Output("Y", "The reordered batch.")
    .States([](const BatchPermutation&) { return traits::ChannelsLast{}; });

}  // namespace
}  // namespace doppio
