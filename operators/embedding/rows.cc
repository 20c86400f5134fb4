#include "operators/embedding/rows.h"

#include <algorithm>
#include <cstring>
#include <string>

#include "kernels/common/short_copy.h"
#include "operators/embedding/indices.h"

namespace doppio {
namespace {

// Rows of kBytes each, or of `bytes` if that is 0.
template <size_t kBytes>
void CopyRows(const std::byte* from, size_t bytes, std::span<const int64_t> rows, std::byte* to) {
  if constexpr (kBytes > 0) bytes = kBytes;
  for (const int64_t row : rows) {
    if (row < 0) {
      std::memset(to, 0, bytes);
    } else if constexpr (kBytes > 0) {
      std::memcpy(to, from + row * kBytes, kBytes);
    } else {
      ShortCopy(from + row * bytes, bytes, to);
    }
    to += bytes;
  }
}

}  // namespace

int64_t RowCount(const CallContext& ctx, int input) {
  const Shape& shape = ctx.InputShape(input);
  DOPPIO_CHECK(shape.rank() >= 1, Quoted(ctx.InputName(input)), " must have rows but is a scalar");
  return shape[0];
}

TensorType WithRows(TensorType type, int64_t rows) {
  type.shape[0] = rows;
  if (type.rank() == 1) type.row_format = RowFormat::kUnknown;
  return type;
}

void TakeRows(const WorkContext& ctx, const Tensor& from, int64_t width,
              std::span<const int64_t> rows, std::span<std::byte> to) {
  if (to.empty()) return;
  if (from.dtype() == DType::kString) {
    const std::span<const std::string> strings = from.values<std::string>();
    auto* next = reinterpret_cast<std::string*>(to.data());
    for (const int64_t row : rows) {
      next = row < 0 ? std::fill_n(next, width, std::string())
                     : std::copy_n(strings.data() + row * width, width, next);
    }
    return;
  }
  const int64_t bytes = width * static_cast<int64_t>(SizeOf(from.dtype()));
  const auto copy = bytes == 1   ? CopyRows<1>
                    : bytes == 2 ? CopyRows<2>
                    : bytes == 4 ? CopyRows<4>
                    : bytes == 8 ? CopyRows<8>
                                 : CopyRows<0>;
  ctx.ParallelFor(std::ssize(rows), GrainForBytes(2 * bytes + 16), [&](Range part) {
    copy(from.bytes().data(), bytes, part.Of(rows), part.Of(to, bytes).data());
  });
}

void MakeOutputOfRows(const OpContext& ctx, int input, std::span<const int64_t> rows, int output) {
  const Tensor& from = ctx.Input(input);
  ctx.MakeOutput(output, WithRows(from.type(), std::ssize(rows)));
  TakeRows(ctx, from, from.shape().ProductFrom(1), rows, ctx.OutputBytes(output));
}

void SortByGroup(std::span<const int32_t> groups, std::span<int64_t> offsets,
                 std::span<int64_t> positions) {
  const int64_t count = std::ssize(groups), limit = std::ssize(offsets) - 1;
  std::ranges::fill(offsets, 0);
  for (int64_t i = 0; i < count; ++i) ++offsets[CheckedIndex(groups, i, limit)];
  for (int64_t group = 1; group <= limit; ++group) offsets[group] += offsets[group - 1];
  for (int64_t i = count - 1; i >= 0; --i) positions[--offsets[groups[i]]] = i;
}

int64_t SegmentCount(std::span<const int32_t> ids) {
  int32_t greatest = -1;
  for (const int32_t id : ids) greatest = std::max(greatest, id);
  return int64_t{greatest} + 1;
}

void OffsetsOfSortedIds(std::span<const int32_t> ids, std::span<int64_t> offsets) {
  DOPPIO_CHECK(ids.empty() || ids[0] == 0, "segment ids must start at 0, not at ", ids[0]);
  const int64_t segments = std::ssize(offsets) - 1;
  offsets[0] = 0;
  for (int64_t i = 0, previous = 0; i < std::ssize(ids); ++i) {
    const int64_t id = ids[i];
    DOPPIO_CHECK(static_cast<uint64_t>(id - previous) <= 1,
                 "segment ids must be in order and skip none, but ", id, " follows ", previous);
    DOPPIO_CHECK(id < segments, "segment ids must be in order, but ", id, " comes before ",
                 ids.back());
    offsets[id + 1] = i + 1;
    previous = id;
  }
}

}  // namespace doppio
