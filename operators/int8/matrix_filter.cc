#include <algorithm>
#include <array>
#include <optional>

#include "operators/int8/packed_filter.h"

namespace doppio {
namespace {

// A band of pixels keeps about this much input in the second-level cache.
constexpr int64_t kBandBytes = 256 << 10;
constexpr int64_t kFewestBandPixels = 8 * kernels::kWholeTiles;
constexpr int64_t kMostBandPixels = 128 * kernels::kWholeTiles;

// Weights up to this size are cheap to read again, so a few rows at a time meet all of them, and
// the output is written nearly in order.
constexpr int64_t kSmallWeightBytes = 128 << 10;
constexpr int64_t kFewRows = 4 * kernels::kWholeTiles;

// A convolution without padding, strides or neighbours sees all its pixels as one row.
bool IsPointwise(const WindowGeometry& geometry) {
  return std::ranges::all_of(geometry.axes, [](const WindowAxis& axis) {
    return axis.kernel == 1 && axis.stride == 1 && axis.pad_begin == 0 && axis.pad_end == 0;
  });
}

}  // namespace

// One convolution. Positions count the pixels of the padded images, laid end to end.
class MatrixFilter::Job {
 public:
  Job(const MatrixFilter& filter, const CodeConvolution& convolution, std::span<int64_t> segments)
      : filter_(filter),
        convolution_(convolution),
        axes_(convolution.geometry.axes),
        pixels_(convolution.batch * convolution.geometry.output_size()),
        channels_(filter.matrix_.groups() * filter.inputs_),
        operand_bytes_(filter.matrix_.kernels().input_bytes()),
        segments_(segments) {
    int64_t batch = convolution.batch;
    if (IsPointwise(convolution.geometry)) {
      axes_ = {WindowAxis{}, WindowAxis{}, WindowAxis{.input = pixels_, .output = pixels_}};
      batch = 1;
    }
    int64_t pitch = 1;
    for (int i = kMaxSpatialRank - 1; i >= 0; --i) {
      const WindowAxis& axis = axes_[i];
      const int64_t reach = (axis.kernel - 1) * axis.dilation;
      padded_[i] = std::max(axis.input, (axis.output - 1) * axis.stride + reach + 1);
      is_padded_ = is_padded_ || axis.pad_begin != 0 || padded_[i] != axis.input;
      pitch_[i] = pitch;
      pitch = CheckedMultiply(pitch, padded_[i]);
      window_span_ += reach * pitch_[i];
    }
    image_pitch_ = pitch;
    // Every offset in bytes is below this product.
    CheckedMultiply(CheckedMultiply(pitch, batch), 4 * channels_);
    ListSegments();
  }

  int64_t pixels() const { return pixels_; }

  // Computes some panels, counted through all groups, of some pixels.
  void Compute(Range pixels, Range panels) const {
    const int64_t most = std::clamp(kBandBytes / channels_ / axes_[1].stride / axes_[2].stride,
                                    kFewestBandPixels, kMostBandPixels);
    const int64_t bands = std::max<int64_t>((pixels.size() + most / 2) / most, 1);
    const int64_t size = RoundUp(DivideUp(pixels.size(), bands), kernels::kWholeTiles);
    for (int64_t first = pixels.begin; first < pixels.end; first += size) {
      ComputeBand({first, std::min(first + size, pixels.end)}, panels);
    }
  }

 private:
  void ListSegments() {
    const auto& [depth, height, width] = axes_;
    const int64_t per_row = width.kernel * filter_.inputs_ / filter_.matrix_.segment_size();
    int64_t* segment = segments_.data();
    for (int64_t z = 0; z < depth.kernel; ++z) {
      for (int64_t y = 0; y < height.kernel; ++y) {
        const int64_t row = z * depth.dilation * pitch_[0] + y * height.dilation * pitch_[1];
        for (int64_t x = 0; x < per_row; ++x) {
          *segment++ = (row + x * width.dilation) * channels_ * operand_bytes_;
        }
      }
    }
  }

  // The position at which a pixel's window begins.
  int64_t Position(int64_t pixel) const {
    int64_t position = 0;
    for (int i = kMaxSpatialRank - 1; i >= 0 && pixel != 0; --i) {
      position += pixel % axes_[i].output * axes_[i].stride * pitch_[i];
      pixel /= axes_[i].output;
    }
    return position + pixel * image_pitch_;
  }

  // Lists where the pixels' windows begin, in bytes from the position `origin`.
  void ListStarts(Range pixels, int64_t origin, int64_t* starts) const {
    const WindowAxis& width = axes_[2];
    const int64_t pixel_bytes = channels_ * operand_bytes_;
    const int64_t step = width.output > 1 ? width.stride * pixel_bytes : 0;
    for (int64_t pixel = pixels.begin; pixel < pixels.end;) {
      const int64_t count = std::min(width.output - pixel % width.output, pixels.end - pixel);
      const int64_t first = (Position(pixel) - origin) * pixel_bytes;
      kernels::ListSteps(first, step,
                         {starts + (pixel - pixels.begin), static_cast<size_t>(count)});
      pixel += count;
    }
  }

  // Writes the codes at some positions, padding included.
  void CopyPadded(Range positions, uint8_t* to) const {
    if (!is_padded_) {
      std::copy_n(convolution_.x + positions.begin * channels_, positions.size() * channels_, to);
      return;
    }
    const auto& [depth, height, width] = axes_;
    const auto pad = [&](int64_t count) {
      to = std::fill_n(to, count * channels_, convolution_.padding);
    };
    for (int64_t row = positions.begin / padded_[2]; row * padded_[2] < positions.end; ++row) {
      const int64_t y = row % padded_[1] - height.pad_begin;
      const int64_t z = row / padded_[1] % padded_[0] - depth.pad_begin;
      const int64_t origin = row * padded_[2] + width.pad_begin;  // Of the row's first input.
      const int64_t left = std::max(positions.begin, row * padded_[2]) - origin;
      const int64_t right = std::min(positions.end, (row + 1) * padded_[2]) - origin;
      const int64_t begin = std::max<int64_t>(left, 0), end = std::min(right, width.input);
      if (y < 0 || y >= height.input || z < 0 || z >= depth.input || begin >= end) {
        pad(right - left);
        continue;
      }
      const int64_t line = (row / padded_[1] / padded_[0] * depth.input + z) * height.input + y;
      pad(begin - left);
      to = std::copy_n(convolution_.x + (line * width.input + begin) * channels_,
                       (end - begin) * channels_, to);
      pad(right - end);
    }
  }

  void ComputeBand(Range pixels, Range panels) const {
    const Range positions{Position(pixels.begin), Position(pixels.end - 1) + window_span_};
    const int64_t size = positions.size() * channels_;
    // The kernel reads a segment's last step whole, so the image may need room after it.
    constexpr int64_t kSlack = 7;
    std::optional<Scratch<uint8_t>> copy;
    const uint8_t* x = nullptr;
    if (is_padded_ || (operand_bytes_ == 1 &&
                       filter_.matrix_.segment_size() % filter_.matrix_.kernels().step != 0)) {
      copy.emplace(size + kSlack);
      CopyPadded(positions, copy->data());
      std::fill_n(copy->data() + size, kSlack, uint8_t{0});
      x = copy->data();
    } else {
      x = convolution_.x + positions.begin * channels_;
    }
    std::optional<Scratch<int16_t>> wide;
    if (operand_bytes_ == 2) {
      wide.emplace(size + 1);
      kernels::WidenCodes({x, static_cast<size_t>(size)}, wide->data());
      wide->span().back() = 0;
      x = reinterpret_cast<const uint8_t*>(wide->data());
    }
    const Scratch<int64_t> starts(pixels.size());
    ListStarts(pixels, positions.begin, starts.data());

    const int64_t panel = filter_.matrix_.kernels().panel,
                  per_group = DivideUp(filter_.matrix_.columns(), panel);
    const bool small = filter_.matrix_.bytes() <= kSmallWeightBytes;
    const int64_t rows = small ? 2 * kFewRows : pixels.size();
    for (int64_t row = 0; row < pixels.size(); row += rows) {
      const Range part{row, std::min(row + rows, pixels.size())};
      for (int64_t group = panels.begin / per_group; group * per_group < panels.end; ++group) {
        const Range columns{
            std::max<int64_t>(panels.begin - group * per_group, 0) * panel,
            std::min((panels.end - group * per_group) * panel, filter_.matrix_.outputs())};
        Multiply(x, part.Of(starts.span()), pixels.begin + row, group, columns);
      }
    }
  }

  void Multiply(const uint8_t* x, std::span<const int64_t> starts, int64_t first_pixel,
                int64_t group, Range columns) const {
    const kernels::ScatteredRows rows{x + group * filter_.inputs_ * operand_bytes_, starts,
                                      segments_, filter_.matrix_.segment_size() * operand_bytes_};
    const int64_t outputs = filter_.matrix_.groups() * filter_.matrix_.outputs();
    filter_.matrix_.Multiply(
        rows, group, columns, convolution_.requantization,
        convolution_.y + first_pixel * outputs + group * filter_.matrix_.outputs() + columns.begin,
        outputs);
  }

  const MatrixFilter& filter_;
  const CodeConvolution& convolution_;
  std::array<WindowAxis, kMaxSpatialRank> axes_;
  int64_t pixels_, channels_, operand_bytes_;
  std::span<int64_t> segments_;
  std::array<int64_t, kMaxSpatialRank> padded_{}, pitch_{};
  int64_t image_pitch_ = 0;
  int64_t window_span_ = 1;  // The positions from a window's first tap to its last.
  bool is_padded_ = false;
};

void MatrixFilter::Convolve(const WorkContext& ctx, const CodeConvolution& convolution) const {
  const Scratch<int64_t> segments(matrix_.segments());
  const Job job(*this, convolution, segments.span());
  const int64_t panels = matrix_.groups() * DivideUp(matrix_.columns(), matrix_.kernels().panel);
  // The operands of a word are multiplied in about the time of one float.
  const int64_t pixel_flops = 2 * matrix_.bytes() / matrix_.kernels().operands;
  const int threads = ctx.threads();
  if (job.pixels() >= kFewRows * threads || panels < threads) {
    // Each part streams all the weights, so it should have rows enough to be worth that.
    const int64_t grain =
        std::max(GrainForFlops(pixel_flops), std::min(kFewRows, job.pixels() / threads));
    ParallelForEvenly(ctx, job.pixels(), grain,
                      [&](Range part) { job.Compute(part, {0, panels}); });
  } else {
    // Reading the weights takes as long as multiplying them with a few rows.
    const int64_t panel_flops = pixel_flops / panels * std::max<int64_t>(job.pixels(), 4);
    ParallelForEvenly(ctx, panels, GrainForFlops(panel_flops),
                      [&](Range part) { job.Compute({0, job.pixels()}, part); });
  }
}

}  // namespace doppio
