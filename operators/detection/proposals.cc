#include <algorithm>
#include <array>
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
  AngleRules angles{};

  struct Proposal {
    std::array<float, 5> box;
    float score;
  };

  // The anchors say whether the boxes are rotated.
  BoxConvention Convention(const OpContext& ctx) const {
    return {legacy_plus_one, ctx.InputShape(3).rank() == 2 && ctx.InputShape(3)[1] == 5};
  }

  static void CheckShapes(const OpContext& ctx, int64_t box_size) {
    const Shape& scores = ctx.InputShape(0);
    DOPPIO_CHECK(scores.rank() == 4, "scores must have the shape [N, A, H, W] but has ", scores);
    const auto expect = [&](int i, const Shape& shape) {
      DOPPIO_CHECK(ctx.InputShape(i) == shape, "with scores of the shape ", scores, ", ",
                   Quoted(ctx.InputName(i)), " must have the shape ", shape, " but has ",
                   ctx.InputShape(i));
    };
    expect(3, {scores[1], box_size});
    expect(2, {scores[0], 3});
    expect(1, {scores[0], box_size * scores[1], scores[2], scores[3]});
    Ranking::CheckCount(scores.size());
  }

  // Returns how many of `proposals` it has filled.
  int64_t Propose(const OpContext& ctx, int64_t image, std::span<Proposal> proposals) const {
    const int64_t count = ctx.InputShape(0).ProductFrom(1);
    const int64_t places = ctx.InputShape(0).ProductFrom(2), width = ctx.InputShape(0)[3];
    const BoxConvention convention = Convention(ctx);
    const int64_t size = convention.box_size();
    const float* scores = ctx.Input<float>(0).data() + image * count;
    const float* all_deltas = ctx.Input<float>(1).data() + image * count * size;
    const float* info = ctx.Input<float>(2).data() + image * 3;
    const kernels::BoxCoding coding{
        {1, 1, 1, 1}, std::trunc(info[1]), std::trunc(info[0]), margin(), 1};
    const float stride = 1 / spatial_scale, least = min_size * info[2];

    const Ranking ranking({scores, scores + count}, pre_nms_top);
    BoxList kept(std::ssize(proposals), convention);
    for (const int32_t position : ranking.positions()) {
      if (kept.size() == std::ssize(proposals)) break;
      ctx.CheckCancelled();
      const int64_t anchor = position / places, place = position % places;
      const int64_t row = place / width;
      const float x = static_cast<float>(place % width) * stride;
      const float y = static_cast<float>(row) * stride;
      const float* const base = ctx.Input<float>(3).data() + anchor * size;
      std::array<float, 5> box{}, deltas{};
      for (int k = 0; k < size; ++k) deltas[k] = all_deltas[(anchor * size + k) * places + place];
      std::array<float, 5> centred{};
      if (convention.rotated) {
        const float moved[] = {base[0] + x, base[1] + y, base[2], base[3], base[4]};
        angles.Decode(moved, coding, deltas.data(), box.data());
        centred = box;
      } else {
        kernels::DecodeBoxes({base[0] + x, base[1] + y, base[2] + x, base[3] + y}, coding,
                             deltas.data(), std::span(box).first(4));
        const float across = Width(BoxAt(box.data())), down = Height(BoxAt(box.data()));
        centred = {box[0] + across / 2, box[1] + down / 2, across, down};
      }
      if (centred[2] >= least && centred[3] >= least && centred[0] < info[1] &&
          centred[1] < info[0] && kept.AppendIfApart(box.data(), nms_thresh)) {
        proposals[kept.size() - 1] = {box, scores[position]};
      }
    }
    return kept.size();
  }

  void Run(OpContext& ctx) const {
    const int64_t size = Convention(ctx).box_size();
    CheckShapes(ctx, size);
    if (size == 5) angles.Validate();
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
    float* rois = MakeFloats(ctx, 0, {total, 1 + size}).data();
    float* scores = MakeFloats(ctx, 1, {total}).data();
    for (int64_t i = 0; i < images; ++i) {
      for (const Proposal& proposal : proposals.span().subspan(i * most, counts.data()[i])) {
        *rois++ = static_cast<float>(i);
        rois = std::copy_n(proposal.box.data(), size, rois);
        *scores++ = proposal.score;
      }
    }
  }
};

struct BBoxTransform : BoxConvention {
  std::vector<float> weights{1, 1, 1, 1};
  bool apply_scale = true;
  AngleRules angles{};

  void Validate() const {
    if (rotated) angles.Validate();
    DOPPIO_CHECK(weights.size() == 4, "weights must have 4 values but has ", weights.size());
  }

  void Infer(InferContext& ctx) const {
    const Shape &rois = ctx.InputShape(0), &deltas = ctx.InputShape(1), &info = ctx.InputShape(2);
    Rois::Check(rois, box_size());
    CheckImageInfo(info);
    DOPPIO_CHECK(deltas.rank() == 2 && deltas[0] == rois[0] && deltas[1] % box_size() == 0,
                 "deltas must have the shape [", rois[0], ", ", box_size(), " * K] but has ",
                 deltas);
    DOPPIO_CHECK(rois[1] > box_size() || info[0] == 1,
                 "regions without an image index need one image, not ", info[0]);
    ctx.SetOutput(0, ctx.InputType(1));
    ctx.SetOutput(1, DType::kFloat, {info[0]});
  }

  void Run(OpContext& ctx) const {
    const Rois rois(ctx.Input(0), box_size());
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
        const float* const given = rois.values(i);
        const float box[] = {given[0] / scale, given[1] / scale, given[2] / scale, given[3] / scale,
                             rotated ? given[4] : 0};
        const float* const deltas = ctx.Input<float>(1).data() + i * width;
        const std::span<float> y = Range{i, i + 1}.Of(ctx.Output<float>(0), width);
        if (!rotated) kernels::DecodeBoxes(BoxAt(box), coding, deltas, y);
        for (int64_t k = 0; rotated && k < width; k += 5)
          angles.Decode(box, coding, deltas + k, &y[k]);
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
    .With(&GenerateProposals::angles, AngleRules::Declare)
    .Arg("spatial_scale", &GenerateProposals::spatial_scale, "The map's size over the image's.")
    .Arg("pre_nms_topN", &GenerateProposals::pre_nms_top, "Anchors tried per image; 0 for all.")
    .Arg("post_nms_topN", &GenerateProposals::post_nms_top, "Proposals per image; 0 for all.")
    .Arg("nms_thresh", &GenerateProposals::nms_thresh, "The greatest intersection over union.")
    .Arg("min_size", &GenerateProposals::min_size, "The least side, before the image's scale.")
    .IgnoredArg("nms_thres")
    .IgnoredArg("rotated")
    .Input("scores", types::kFloat, "[N, A, H, W], for A anchors at each place.")
    .Input("bbox_deltas", types::kFloat, "[N, 4 * A, H, W], or with 5 * A for rotated boxes.")
    .Input("im_info", types::kFloat, kInfoDoc)
    .Input("anchors", types::kFloat,
           "The anchors of the first place, as [A, 4]. With [A, 5], all boxes are rotated.")
    .Output("rois", "Rows of an image's index and a box.")
    .Output("rois_probs", "Their scores.");

DOPPIO_OPERATOR(BBoxTransform)
    .Doc("Moves and stretches each region by each class's deltas, and clips it to its image.")
    .With(DeclareBoxConvention<BBoxTransform>)
    .Arg("rotated", &BBoxTransform::rotated, kRotatedDoc)
    .With(&BBoxTransform::angles, AngleRules::Declare)
    .Arg("weights", &BBoxTransform::weights, "The divisors of dx, dy, dw and dh.")
    .Arg("apply_scale", &BBoxTransform::apply_scale,
         "Gives boxes in the scaled image, not in the original one.")
    .Input("rois", types::kFloat, "Rows of (x1, y1, x2, y2), or with the image's index first.")
    .Input("deltas", types::kFloat,
           "[R, 4 * K], for K classes. If rotated, a fifth delta adds radians.")
    .Input("im_info", types::kFloat, kInfoDoc)
    .Output("box_out", "The boxes, in the shape of the deltas.")
    .OptionalOutput("roi_batch_splits", "The number of regions in each image.");

}  // namespace
}  // namespace doppio
