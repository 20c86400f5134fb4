#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "doppio/detail/buffer.h"
#include "doppio/detail/range.h"
#include "kernels/common/window.h"

namespace doppio {

// A convolution of NHWC maps of any element type as a matrix product, without im2col. The left
// factor has a row for each output pixel, which is read from the window where it lies: as runs of
// neighbouring elements, at fixed offsets from the window's start.
class ImplicitGemm {
 public:
  struct Input {
    const void* x = nullptr;
    int64_t batch = 0;
    int64_t pixel_bytes = 0;
    int64_t pixel_units = 0;  // What a step to the next pixel adds to a start or an offset.
    uint8_t padding = 0;      // The value of each byte outside the map.
    // A run is a whole line of the window rather than one tap. The width must not be dilated.
    bool whole_lines = false;
    int64_t slack_bytes = 0;  // How far the kernel reads past the end of a run.
    // The fewest pixels that are worth one pass over the weights.
    int64_t least_band_pixels = 0;
  };

  // Some consecutive rows. Their part of the input, padding included, fits in the L2 cache.
  struct Band {
    Range pixels;
    std::span<const std::byte> x;
    std::span<const int64_t> starts;  // For each pixel.
    std::span<const int64_t> runs;
  };

  ImplicitGemm(const Input& input, const WindowGeometry& geometry);

  int64_t pixels() const { return pixels_; }

  // Calls `multiply(Band)` on bands that together cover `pixels`.
  template <class F>
  void ForEachBand(Range pixels, const F& multiply) const {
    const Scratch<int64_t> runs(run_count_);
    ListRuns(runs.data());
    const int64_t size = BandPixels(pixels.size());
    for (int64_t first = pixels.begin; first < pixels.end; first += size) {
      const Range band{first, first + size < pixels.end ? first + size : pixels.end};
      const Range positions = InputRange(band);
      const Scratch<std::byte> copy(
          copies_ ? positions.size() * input_.pixel_bytes + input_.slack_bytes : 0);
      const Scratch<int64_t> starts(band.size());
      ListStarts(band, positions.begin, starts.data());
      multiply(Band{band, Read(positions, copy.data()), starts.span(), runs.span()});
    }
  }

 private:
  // A position counts the pixels of the padded images, laid end to end.
  int64_t StartOf(int64_t pixel) const;
  Range InputRange(Range pixels) const {
    return {StartOf(pixels.begin), StartOf(pixels.end - 1) + window_span_};
  }

  int64_t BandPixels(int64_t pixels) const;
  void ListRuns(int64_t* runs) const;
  void ListStarts(Range pixels, int64_t origin, int64_t* starts) const;
  // The input at those positions: in place, or written to `copy`.
  std::span<const std::byte> Read(Range positions, std::byte* copy) const;

  Input input_;
  std::array<WindowAxis, kMaxSpatialRank> axes_;
  int64_t pixels_, run_count_;
  std::array<int64_t, kMaxSpatialRank> padded_{}, pitch_{};
  int64_t image_pitch_ = 0;
  int64_t window_span_ = 1;  // The positions from a window's first tap to its last.
  bool copies_ = false;
};

// Whether each output pixel comes from the input pixel in the same place, and from no other.
bool IsPointwise(const WindowGeometry& geometry);

}  // namespace doppio
