#include "kernels/common/work_grid.h"

#include "core/cpu/tuning.h"

namespace doppio {

WorkGrid ProductGrid(int64_t rows, int64_t panels, int64_t weight_bytes) {
  // Weights that stay in each core's cache are cheap to read again. Cutting by rows also keeps the
  // same rows with one core from layer to layer.
  const bool resident = weight_bytes <= cpu::ThisTuning().l2_tile_bytes;
  // Four bytes of any type take one multiply-add. Under four rows, loading them takes longer.
  const double flops =
      static_cast<double>(std::max<int64_t>(rows, 4)) * static_cast<double>(weight_bytes) / 2;
  return {rows, panels, resident ? 16 : 64, flops};
}

}  // namespace doppio
