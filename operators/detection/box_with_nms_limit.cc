#include <algorithm>
#include <cmath>

#include "operators/detection/boxes.h"

namespace doppio {
namespace {

enum class Decay : uint8_t { kLinear, kGaussian };

struct Detection {
  int32_t label, row;  // Labels count from 1, and rows from the image's first.
  float score;
};

// One image's rows of the inputs.
struct Candidates {
  const float *scores, *boxes;
  int64_t rows, classes, box_columns;
};

Ranking Rank(std::span<const Detection> found, const Scratch<float>& scores, int64_t limit) {
  std::ranges::transform(found, scores.data(), &Detection::score);
  return {scores.span(), limit};
}

// Each image's first row, and then the number of rows.
void FindImages(const OpContext& ctx, std::span<int64_t> starts) {
  const int64_t rows = ctx.InputShape(0)[0];
  starts[0] = 0;
  starts.back() = ctx.input_count() == 3 ? 0 : rows;
  if (ctx.input_count() == 3) {
    Dispatch<float, int32_t>(ctx.InputType(2).dtype, [&]<class T>(T) {
      size_t i = 0;
      for (const double count : ctx.Input<T>(2)) {
        DOPPIO_CHECK(count >= 0 && count <= static_cast<double>(rows) && count == std::floor(count),
                     "batch_splits holds ", count, ", which is no count of up to ", rows, " rows");
        starts[i + 1] = starts[i] + static_cast<int64_t>(count);
        ++i;
      }
    });
  }
  DOPPIO_CHECK(starts.back() == rows, "batch_splits sums to ", starts.back(), " but there are ",
               rows, " rows");
}

struct BoxWithNMSLimit : BoxConvention {
  float score_thresh = 0.05F, nms = 0.3F;
  int64_t detections_per_im = 100;
  bool soft = false;
  Decay decay = Decay::kLinear;
  float sigma = 0.5F, least_soft_score = 0.001F;
  bool class_agnostic = false, input_has_background = true, output_has_background = true;

  int64_t Column(int64_t label) const { return input_has_background ? label : label - 1; }
  int64_t BoxColumn(int64_t label) const { return class_agnostic ? 0 : box_size() * Column(label); }
  const float* Corners(const Candidates& in, const Detection& detection) const {
    return in.boxes + detection.row * in.box_columns + BoxColumn(detection.label);
  }

  void CheckShapes(const OpContext& ctx) const {
    const Shape &scores = ctx.InputShape(0), &boxes = ctx.InputShape(1);
    for (const Shape* shape : {&scores, &boxes}) {
      DOPPIO_CHECK(shape->rank() == 2 || (shape->rank() == 4 && shape->ProductFrom(2) == 1),
                   "expected a matrix but got the shape ", *shape);
    }
    Ranking::CheckCount(std::max({scores.size(), scores[0], scores[1]}));
    const int64_t columns = BoxColumn(scores[1] - 1) + box_size();
    DOPPIO_CHECK(scores[1] > 0 && boxes[0] == scores[0] && boxes[1] == columns,
                 "scores of the shape ", scores, " need boxes of the shape [", scores[0], ", ",
                 columns, "] but got ", boxes);
    DOPPIO_CHECK(ctx.input_count() < 3 || ctx.InputShape(2).rank() == 1,
                 "batch_splits must be a list but is ", ctx.InputType(2));
  }

  // Both take one class's detections, and leave the survivors first, from best to worst.
  int64_t Suppress(const OpContext& ctx, const Candidates& in, std::span<Detection> found) const {
    const int64_t count = std::ssize(found);
    const Scratch<Detection> unranked(count);
    std::ranges::copy(found, unranked.data());
    const Scratch<float> scores(count);
    const Ranking ranking = Rank(found, scores, 0);
    BoxList kept(count, *this);
    for (const int32_t position : ranking.positions()) {
      ctx.CheckCancelled();
      const Detection next = unranked.data()[position];
      if (!kept.AppendIfApart(Corners(in, next), nms)) continue;
      found[kept.size() - 1] = next;
      if (kept.size() == detections_per_im) break;
    }
    return kept.size();
  }

  int64_t Soften(const OpContext& ctx, const Candidates& in, std::span<Detection> found) const {
    const Scratch<float> overlaps(std::ssize(found));
    size_t end = found.size();
    for (size_t done = 0; done < end; ++done) {
      ctx.CheckCancelled();
      const std::span<Detection> pending = found.subspan(done, end - done),
                                 rest = pending.subspan(1);
      std::swap(pending[0], *std::ranges::max_element(pending, {}, &Detection::score));
      BoxList others(std::ssize(rest), *this);
      for (const Detection& other : rest) others.Append(Corners(in, other));
      others.Overlaps(Corners(in, pending[0]), overlaps.data());
      end = done + 1;
      for (size_t i = 0; i < rest.size(); ++i) {
        const float overlap = overlaps.data()[i];
        if (decay == Decay::kGaussian) {
          rest[i].score *= std::exp(-overlap * overlap / sigma);
        } else if (overlap > nms) {
          rest[i].score *= 1 - overlap;
        }
        if (rest[i].score >= least_soft_score) found[end++] = rest[i];
      }
    }
    return static_cast<int64_t>(end);
  }

  // Keeps the best detections of all classes, in their order.
  int64_t Limit(std::span<Detection> found) const {
    const int64_t count = std::ssize(found);
    if (detections_per_im <= 0 || count <= detections_per_im) return count;
    const Scratch<float> scores(count);
    const Ranking ranking = Rank(found, scores, detections_per_im);
    const std::span<int32_t> best = ranking.positions();
    std::ranges::sort(best);
    for (size_t i = 0; i < best.size(); ++i) found[i] = found[best[i]];
    return detections_per_im;
  }

  // `found` has room for one detection for each score. Returns their number.
  int64_t Detect(const OpContext& ctx, const Candidates& in, Detection* found) const {
    Detection* end = found;
    for (int32_t label = 1; label < in.classes && in.rows > 0; ++label) {
      Detection* const first = end;
      for (int32_t row = 0; row < in.rows; ++row) {
        const float score = in.scores[row * in.classes + Column(label)];
        if (score > score_thresh) *end++ = {label, row, score};
      }
      if (end == first) continue;
      end = first + (soft ? Soften(ctx, in, {first, end}) : Suppress(ctx, in, {first, end}));
    }
    return Limit({found, end});
  }

  void Run(OpContext& ctx) const {
    CheckShapes(ctx);
    const int64_t classes = ctx.InputShape(0)[1], box_columns = ctx.InputShape(1)[1];
    const int64_t images = ctx.input_count() == 3 ? ctx.InputShape(2)[0] : 1;
    const Scratch<int64_t> starts(images + 1), counts(images);
    FindImages(ctx, starts.span());
    const auto candidates = [&](int64_t image) -> Candidates {
      const int64_t first = starts.data()[image];
      return {ctx.Input<float>(0).data() + first * classes,
              ctx.Input<float>(1).data() + first * box_columns, starts.data()[image + 1] - first,
              classes, box_columns};
    };
    const Scratch<Detection> found(ctx.InputShape(0).size());
    int64_t total = 0;
    for (int64_t i = 0; i < images; ++i) {
      total += counts.data()[i] = Detect(ctx, candidates(i), found.data() + total);
    }

    const auto integers = [&](int output, const Shape& shape) {
      if (output >= ctx.output_count()) return std::span<int32_t>();
      ctx.MakeOutput(output, {DType::kInt32, shape});
      return ctx.Output<int32_t>(output);
    };
    const auto scores = MakeFloats(ctx, 0, {total}),
               boxes = MakeFloats(ctx, 1, {total, box_size()});
    const auto labels = MakeFloats(ctx, 2, {total});
    const auto splits = ctx.output_count() > 3 ? MakeFloats(ctx, 3, {images}) : std::span<float>();
    const auto rows = integers(4, {total}), sizes = integers(5, {images, classes});
    std::ranges::fill(sizes, 0);
    for (int64_t image = 0, i = 0; image < images; ++image) {
      if (!splits.empty()) splits[image] = static_cast<float>(counts.data()[image]);
      for (const Detection& detection : found.span().subspan(i, counts.data()[image])) {
        scores[i] = detection.score;
        std::copy_n(Corners(candidates(image), detection), box_size(),
                    boxes.data() + box_size() * i);
        labels[i] = static_cast<float>(detection.label - (output_has_background ? 0 : 1));
        if (!rows.empty()) rows[i] = detection.row;
        if (!sizes.empty()) ++sizes[image * classes + detection.label];
        ++i;
      }
    }
  }
};

using Op = BoxWithNMSLimit;

DOPPIO_OPERATOR(BoxWithNMSLimit)
    .Doc(
        "Turns scored boxes into detections: suppresses overlapping boxes within each class but "
        "the background, and keeps each image's best. They come by image, class and falling score.")
    .With(DeclareBoxConvention<Op>)
    .Arg("rotated", &Op::rotated, kRotatedDoc)
    .Arg("score_thresh", &Op::score_thresh, "A detection's score must exceed this.")
    .Arg("nms", &Op::nms, "The greatest intersection over union.")
    .Arg("detections_per_im", &Op::detections_per_im, "The most in one image; 0 for no limit.")
    .Arg("soft_nms_enabled", &Op::soft, "Lowers an overlapping box's score instead of dropping it.")
    .ChoiceArg("soft_nms_method", &Op::decay, {"linear", "gaussian"}, "How the score falls.")
    .Arg("soft_nms_sigma", &Op::sigma, "The gaussian factor is exp(-overlap^2 / sigma).")
    .Arg("soft_nms_min_score_thres", &Op::least_soft_score, "The least lowered score to keep.")
    .Arg("cls_agnostic_bbox_reg", &Op::class_agnostic, "Each row has one box for all classes.")
    .Arg("input_boxes_include_bg_cls", &Op::input_has_background,
         "The background comes first. Otherwise it has the last score and no box.")
    .Arg("output_classes_include_bg_cls", &Op::output_has_background,
         "Classes count from 1, not from 0.")
    .Input("scores", types::kFloat, "[R, K], for K classes with the background.")
    .Input("boxes", types::kFloat, "[R, 4 * K], or [R, 5 * K] if rotated.")
    .OptionalInput("batch_splits", types::kFloat | types::kInt32, "The rows of each image.")
    .Output("scores", "The detections' scores.")
    .Output("boxes", "Their boxes, as [D, 4] or [D, 5].")
    .Output("classes", "Their classes, as floats.")
    .OptionalOutput("batch_splits", "The number of detections in each image.")
    .OptionalOutput("keeps", "Each one's row, counted from its image's first.")
    .OptionalOutput("keeps_size", "The number of detections for each image and class.");

}  // namespace
}  // namespace doppio
