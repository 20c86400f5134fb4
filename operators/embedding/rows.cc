#include "operators/embedding/rows.h"

#include <algorithm>
#include <cstring>
#include <string>

#include "doppio/detail/buffer.h"
#include "kernels/common/short_copy.h"
#include "kernels/embedding/kernels.h"
#include "operators/embedding/indices.h"

namespace doppio {
namespace {

// Calls `loop(copy)`, where `copy(from_row, to_row)` moves one row in the quickest way for its
// size.
template <class F>
void WithRowCopier(const Tensor& tensor, int64_t width, std::byte* to, const F& loop) {
  const std::byte* const from = tensor.bytes().data();
  const DType dtype = tensor.dtype();
  const size_t bytes = width * SizeOf(dtype);
  const auto fixed = [&]<size_t kBytes>() {
    loop([=](int64_t i, int64_t j) { std::memcpy(to + j * kBytes, from + i * kBytes, kBytes); });
  };
  if (dtype == DType::kString) {
    loop([=](int64_t i, int64_t j) { CopyElements(dtype, from, i * width, width, to, j * width); });
  } else if (bytes == 4) {
    fixed.template operator()<4>();
  } else if (bytes == 8) {
    fixed.template operator()<8>();
  } else {
    loop([=](int64_t i, int64_t j) { ShortCopy(from + i * bytes, bytes, to + j * bytes); });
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

void CheckRows(const Tensor& indices, int64_t limit, std::span<int64_t> rows) {
  IntegerList(indices).Visit([=](auto list) {
    for (int64_t i = 0; i < std::ssize(list); ++i) rows[i] = CheckedIndex(list, i, limit);
  });
}

void TakeRows(const WorkContext& ctx, const Tensor& from, int64_t width,
              std::span<const int64_t> rows, std::span<std::byte> to) {
  if (to.empty()) return;
  const int64_t grain = GrainForBytes(2 * width * static_cast<int64_t>(SizeOf(from.dtype())) + 16);
  ctx.ParallelFor(std::ssize(rows), grain, [&](Range part) {
    WithRowCopier(from, width, to.data(), [part, rows](auto copy) {
      for (int64_t i = part.begin; i < part.end; ++i) copy(rows[i], i);
    });
  });
}

void PutRows(const Tensor& from, int64_t width, std::span<const int64_t> rows,
             std::span<std::byte> to, int64_t first) {
  if (to.empty()) return;
  WithRowCopier(from, width, to.data(), [rows, first](auto copy) {
    for (int64_t i = 0; i < std::ssize(rows); ++i) copy(first + i, rows[i]);
  });
}

void ClearElements(DType dtype, std::byte* array, int64_t position, int64_t count) {
  if (dtype == DType::kString) {
    std::fill_n(reinterpret_cast<std::string*>(array) + position, count, std::string());
  } else {
    std::fill_n(array + position * SizeOf(dtype), count * SizeOf(dtype), std::byte{0});
  }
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
  DOPPIO_CHECK(ids.size() <= INT32_MAX, "there are 2^31 segment ids or more");
  const Scratch<int32_t> starts(std::ssize(ids) + 16);
  const int64_t steps = kernels::FindSteps(ids, starts.data());
  for (size_t i = 1; steps < 0 && i < ids.size(); ++i) {
    DOPPIO_CHECK(ids[i] == ids[i - 1] || ids[i] == int64_t{ids[i - 1]} + 1,
                 "segment ids must be in order and skip none, but ", ids[i], " follows ",
                 ids[i - 1]);
  }
  offsets.front() = 0;
  std::copy_n(starts.data(), steps, offsets.begin() + 1);
  offsets.back() = std::ssize(ids);
}

}  // namespace doppio
