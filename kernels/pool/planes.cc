#include <algorithm>

#include "core/cpu/tuning.h"
#include "doppio/detail/buffer.h"
#include "kernels/pool/pool_kernels.h"
#include "kernels/transpose/transpose.h"

namespace doppio::kernels {

bool SuitsPoolPlanes(const PoolTask& task, int64_t planes) {
  const WindowGeometry& geometry = task.geometry;
  const WindowAxis& width = geometry.width();
  const int64_t lanes = cpu::ThisProcessor().vector_bytes / 4;
  const int64_t most = cpu::ThisTuning().l2_tile_bytes / (4 * kPlanesTogether);
  if (task.channels != 1 || planes < lanes || geometry.output_size() == 1 ||
      geometry.input_size() > most || geometry.output_size() > most) {
    return false;
  }
  // PoolRows needs gathers for a long stride. Otherwise it spends about as long on starting a row
  // as a transposition on four vectors, but takes a window one axis at a time, and not tap by tap.
  const int64_t rows = geometry.output_size() / width.output;
  return width.stride > 2 || (geometry.input_size() + geometry.output_size() <= 4 * lanes * rows &&
                              geometry.kernel_size() <= 32);
}

void PoolPlanes(const PoolTask& task, Range planes) {
  constexpr int64_t kMostTogether = 4 * kPlanesTogether;  // As many as PoolRows takes in one pass.
  const int64_t inputs = task.geometry.input_size(), outputs = task.geometry.output_size();
  const int64_t together = std::min(
      cpu::CountThatFits(cpu::ThisTuning().l1_panel_bytes, 4 * (inputs + outputs), kPlanesTogether),
      kMostTogether);
  const Scratch<float> x(together * inputs), y(together * outputs);
  for (int64_t first = planes.begin; first < planes.end; first += together) {
    const int64_t count = std::min(together, planes.end - first);
    // A lone plane is taken twice, since a single channel would be added up in another order.
    const int64_t channels = std::max<int64_t>(count, 2);
    TransposeMatrix(task.x + first * inputs, count > 1 ? inputs : 0, channels, inputs, x.data(),
                    channels);
    PoolRows({task.pooling, task.geometry, channels, x.data(), y.data()},
             {0, outputs / task.geometry.width().output});
    TransposeMatrix(y.data(), channels, outputs, count, task.y + first * outputs, outputs);
  }
}

}  // namespace doppio::kernels
