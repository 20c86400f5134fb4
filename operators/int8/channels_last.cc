#include "operators/int8/channels_last.h"

#include "kernels/transpose/transpose.h"

namespace doppio {

void TransposeMatrices(const WorkContext& ctx, const uint8_t* x, int64_t count, int64_t rows,
                       int64_t columns, uint8_t* y) {
  const int64_t size = rows * columns;
  ctx.ParallelFor(count, GrainForBytes(8 * size), [&](Range part) {
    for (int64_t i = part.begin; i < part.end; ++i) {
      kernels::TransposeMatrix(x + i * size, columns, rows, columns, y + i * size, rows);
    }
  });
}

}  // namespace doppio
