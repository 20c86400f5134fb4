#include <algorithm>
#include <cmath>

#include "operators/detection/boxes.h"

namespace doppio {
namespace {

void CheckImageInfo(const Shape& info) {
  DOPPIO_CHECK(info.rank() == 2 && info[1] == 3, "im_info must have the shape [N, 3] but has ",
               info);
}

struct GenerateProposals : BoxConvention {
  float spatial_scale = 1.0F / 16, nms_thresh = 0.7F, min_size = 16;
  int64_t pre_nms_top = 6000, post_nms_top = 300;

  struct Proposal {
    Box box;
    float score;
  };

  static void CheckShapes(const OpContext& ctx) {
    const Shape& scores = ctx.InputShape(0);
    DOPPIO_CHECK(scores.rank() == 4, "scores must have the shape [N, A, H, W] but has ", scores);
    const auto expect = [&](int i, const Shape& shape) {
      DOPPIO_CHECK(ctx.InputShape(i) == shape, "with scores of the shape ", scores, ", ",
                   Quoted(ctx.InputName(i)), " must have the shape ", shape, " but has ",
                   ctx.InputShape(i));
    };
    expect(3, {scores[1], 4});
    expect(2, {scores[0], 3});
    expect(1, {scores[0], 4 * scores[1], scores[2], scores[3]});
    Ranking::CheckCount(scores.size());
  }

  // Returns how many of `proposals` it has filled.
  int64_t Propose(const OpContext& ctx, int64_t image, std::span<Proposal> proposals) const {
    const int64_t count = ctx.InputShape(0).ProductFrom(1);
    const int64_t places = ctx.InputShape(0).ProductFrom(2), width = ctx.InputShape(0)[3];
    const float* scores = ctx.Input<float>(0).data() + image * count;
    const float* all_deltas = ctx.Input<float>(1).data() + image * count * 4;
    const float* info = ctx.Input<float>(2).data() + image * 3;
    const kernels::BoxCoding coding{
        {1, 1, 1, 1}, std::trunc(info[1]), std::trunc(info[0]), margin(), 1};
    const float stride = 1 / spatial_scale, least = min_size * info[2];

    const Ranking ranking({scores, scores + count}, pre_nms_top);
    BoxList kept(std::ssize(proposals), *this);
    for (const int32_t position : ranking.positions()) {
      if (kept.size() == std::ssize(proposals)) break;
      ctx.CheckCancelled();
      const int64_t anchor = position / places, place = position % places;
      const int64_t row = place / width;
      const float x = static_cast<float>(place % width) * stride;
      const float y = static_cast<float>(row) * stride;
      const Box base = BoxAt(ctx.Input<float>(3).data() + anchor * 4);
      std::array<float, 4> values{};
      for (int k = 0; k < 4; ++k) values[k] = all_deltas[(anchor * 4 + k) * places + place];
      kernels::DecodeBoxes({base.x1 + x, base.y1 + y, base.x2 + x, base.y2 + y}, coding,
                           values.data(), values);
      const Box box = BoxAt(values.data());
      if (Width(box) >= least && Height(box) >= least && box.x1 + Width(box) / 2 < info[1] &&
          box.y1 + Height(box) / 2 < info[0] && kept.AppendIfApart(box, nms_thresh)) {
        proposals[kept.size() - 1] = {box, scores[position]};
      }
    }
    return kept.size();
  }

  void Run(OpContext& ctx) const {
    CheckShapes(ctx);
    const int64_t images = ctx.InputShape(0).size() == 0 ? 0 : ctx.InputShape(0)[0];
    int64_t most = images == 0 ? 0 : ctx.InputShape(0).ProductFrom(1);
    for (const int64_t limit : {pre_nms_top, post_nms_top}) {
      if (limit > 0) most = std::min(most, limit);
    }
    const Scratch<Proposal> proposals(images * most);
    const Scratch<int64_t> counts(images);
    ctx.ParallelFor(images, 1, [&](Range part) {
      for (int64_t i = part.begin; i < part.end; ++i) {
        counts.data()[i] = Propose(ctx, i, Range{i, i + 1}.Of(proposals.span(), most));
      }
    });
    int64_t total = 0;
    for (const int64_t count : counts.span()) total += count;
    float* rois = MakeFloats(ctx, 0, {total, 5}).data();
    float* scores = MakeFloats(ctx, 1, {total}).data();
    for (int64_t i = 0; i < images; ++i) {
      for (const Proposal& proposal : proposals.span().subspan(i * most, counts.data()[i])) {
        rois = WriteRoi(static_cast<float>(i), proposal.box, rois);
        *scores++ = proposal.score;
      }
    }
  }
};

struct BBoxTransform : BoxConvention {
  std::vector<float> weights{1, 1, 1, 1};
  bool apply_scale = true;

  void Validate() const {
    BoxConvention::Validate();
    DOPPIO_CHECK(weights.size() == 4, "weights must have 4 values but has ", weights.size());
  }

  void Infer(InferContext& ctx) const {
    const Shape &rois = ctx.InputShape(0), &deltas = ctx.InputShape(1), &info = ctx.InputShape(2);
    Rois::Check(rois);
    CheckImageInfo(info);
    DOPPIO_CHECK(deltas.rank() == 2 && deltas[0] == rois[0] && deltas[1] % 4 == 0,
                 "deltas must have the shape [", rois[0], ", 4 * K] but has ", deltas);
    DOPPIO_CHECK(rois[1] == 5 || info[0] == 1,
                 "regions without an image index need one image, not ", info[0]);
    ctx.SetOutput(0, ctx.InputType(1));
    ctx.SetOutput(1, DType::kFloat, {info[0]});
  }

  void Run(OpContext& ctx) const {
    const Rois rois(ctx.Input(0));
    const int64_t images = ctx.InputShape(2)[0], width = ctx.InputShape(1)[1];
    ctx.ParallelFor(rois.count(), GrainForBytes(16) / (width + 1) + 1, [&](Range part) {
      for (int64_t i = part.begin; i < part.end; ++i) {
        const float* info = ctx.Input<float>(2).data() + rois.image(i, images) * 3;
        const float scale = info[2];
        const kernels::BoxCoding coding{{weights[0], weights[1], weights[2], weights[3]},
                                        std::round(info[1] / scale),
                                        std::round(info[0] / scale),
                                        margin(),
                                        apply_scale ? scale : 1};
        const Box box = rois.box(i);
        kernels::DecodeBoxes({box.x1 / scale, box.y1 / scale, box.x2 / scale, box.y2 / scale},
                             coding, ctx.Input<float>(1).data() + i * width,
                             Range{i, i + 1}.Of(ctx.Output<float>(0), width));
      }
    });
    if (!ctx.OutputIsUsed(1)) return;
    const std::span<float> splits = ctx.Output<float>(1);
    std::ranges::fill(splits, 0.0F);
    for (int64_t i = 0; i < rois.count(); ++i) ++splits[rois.image(i, images)];
  }
};

constexpr const char* kInfoDoc = "Each image's height, width and scale, as [N, 3].";

DOPPIO_OPERATOR(GenerateProposals)
    .Doc(
        "The proposals of a region proposal network. Moves the best-scored anchors by their "
        "deltas, clips them to the image, and drops small ones and those that overlap a better "
        "one. Among equal scores, the earlier element counts as better.")
    .AlsoNamed("GenerateProposalsCPP")
    .With(DeclareBoxConvention<GenerateProposals>)
    .Arg("spatial_scale", &GenerateProposals::spatial_scale, "The map's size over the image's.")
    .Arg("pre_nms_topN", &GenerateProposals::pre_nms_top, "Anchors tried per image; 0 for all.")
    .Arg("post_nms_topN", &GenerateProposals::post_nms_top, "Proposals per image; 0 for all.")
    .Arg("nms_thresh", &GenerateProposals::nms_thresh, "The greatest intersection over union.")
    .Arg("min_size", &GenerateProposals::min_size, "The least side, before the image's scale.")
    .IgnoredArg("nms_thres")
    .Input("scores", types::kFloat, "[N, A, H, W], for A anchors at each place.")
    .Input("bbox_deltas", types::kFloat, "[N, 4 * A, H, W].")
    .Input("im_info", types::kFloat, kInfoDoc)
    .Input("anchors", types::kFloat, "The anchors of the first place, as [A, 4].")
    .Output("rois", "Rows of (image, x1, y1, x2, y2).")
    .Output("rois_probs", "Their scores.");

DOPPIO_OPERATOR(BBoxTransform)
    .Doc("Moves and stretches each region by each class's deltas, and clips it to its image.")
    .With(DeclareBoxConvention<BBoxTransform>)
    .Arg("weights", &BBoxTransform::weights, "The divisors of dx, dy, dw and dh.")
    .Arg("apply_scale", &BBoxTransform::apply_scale,
         "Gives boxes in the scaled image, not in the original one.")
    .Input("rois", types::kFloat, "Rows of (x1, y1, x2, y2), or with the image's index first.")
    .Input("deltas", types::kFloat, "[R, 4 * K], for K classes.")
    .Input("im_info", types::kFloat, kInfoDoc)
    .Output("box_out", "The boxes, as [R, 4 * K].")
    .OptionalOutput("roi_batch_splits", "The number of regions in each image.");

}  // namespace
}  // namespace doppio
