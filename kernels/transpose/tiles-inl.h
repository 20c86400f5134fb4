// Transpositions in vector registers, for strided_copy.cc; see vector_loop-inl.h for the guard. In
// each, the destination is dense along the columns, and the source along the rows. A last tile that
// would stick out is moved back to overlap its neighbour.
#if defined(DOPPIO_TILES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DOPPIO_TILES_INL_H_
#undef DOPPIO_TILES_INL_H_
#else
#define DOPPIO_TILES_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>

#include "kernels/transpose/strided_copy.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Copier = void (*)(const CopyLoops& loops, const uint8_t* from, uint8_t* to);

// Applies a copier of one plane to all planes. Planes may be tiny, so it is inlined. It gets a
// local copy of `loops`, which the compiler need not reload after each store of bytes.
template <Copier kCopyPlane>
void EachPlane(const CopyLoops& loops, const uint8_t* from, uint8_t* to) {
  const CopyLoops local = loops;
  for (int64_t i = 0; i < local.planes.size; ++i) {
    kCopyPlane(local, from + i * local.planes.from, to + i * local.planes.to);
  }
}

// A vector whose 16-byte blocks lie `stride` bytes apart in memory.
template <class D>
HWY_INLINE hn::Vec<D> LoadBlocks(D d, const uint8_t* from, [[maybe_unused]] int64_t stride) {
  constexpr int64_t kBlocks = hn::MaxLanes(D()) / 16;
  if constexpr (kBlocks <= 1) {
    return hn::LoadU(d, from);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, LoadBlocks(half, from + kBlocks / 2 * stride, stride),
                       LoadBlocks(half, from, stride));
  }
}

// A tile has a vector's lanes as columns and one block's as rows. Loading by blocks leaves a square
// to transpose within each block, so that no shuffle has to cross between them.
template <class D>
HWY_INLINE void TransposeTiles(const CopyLoops& loops, const uint8_t* from, uint8_t* to) {
  constexpr int64_t kSize = sizeof(hn::TFromD<D>), kColumns = hn::MaxLanes(D());
  constexpr int64_t kRows = std::min(kColumns, 16 / kSize);
  const D d;
  const hn::Repartition<uint8_t, D> bytes;
  const CopyAxis columns = loops.columns, rows = loops.rows;
  for (int64_t next_column = 0; next_column < columns.size; next_column += kColumns) {
    const int64_t column = std::min(next_column, columns.size - kColumns);
    for (int64_t next_row = 0; next_row < rows.size; next_row += kRows) {
      const int64_t row = std::min(next_row, rows.size - kRows);
      const uint8_t* source = from + column * columns.from + row * kSize;
      hn::Vec<D> tile[kRows], mixed[kRows];
      HWY_UNROLL(16)
      for (int64_t i = 0; i < kRows; ++i) {
        tile[i] =
            hn::BitCast(d, LoadBlocks(bytes, source + i * columns.from, kRows * columns.from));
      }
      HWY_UNROLL(4)
      for (int64_t round = 1; round < kRows; round *= 2) {
        HWY_UNROLL(8)
        for (int64_t i = 0; i < kRows / 2; ++i) {
          mixed[2 * i] = hn::InterleaveLower(d, tile[i], tile[i + kRows / 2]);
          mixed[2 * i + 1] = hn::InterleaveUpper(d, tile[i], tile[i + kRows / 2]);
        }
        HWY_UNROLL(16)
        for (int64_t i = 0; i < kRows; ++i) tile[i] = mixed[i];
      }
      uint8_t* destination = to + row * rows.to + column * kSize;
      HWY_UNROLL(16)
      for (int64_t i = 0; i < kRows; ++i) {
        hn::StoreU(hn::BitCast(bytes, tile[i]), bytes, destination + i * rows.to);
      }
    }
  }
}

// For a dense destination of 2 to 4 columns, such as an image's colours.
template <class T, int64_t kColumns>
HWY_INLINE void Interleave(const CopyLoops& loops, const uint8_t* from, uint8_t* to) {
  constexpr int64_t kSize = sizeof(T), kLanes = 16 / kSize;
  const hn::Full128<T> d;
  const int64_t rows = loops.rows.size, stride = loops.columns.from;
  for (int64_t next_row = 0; next_row < rows; next_row += kLanes) {
    const int64_t row = std::min(next_row, rows - kLanes);
    const auto load = [&](int64_t column) HWY_ATTR {
      return hn::BitCast(d,
                         hn::LoadU(hn::Full128<uint8_t>(), from + column * stride + row * kSize));
    };
    T* const out = reinterpret_cast<T*>(to + row * kColumns * kSize);
    if constexpr (kColumns == 2) hn::StoreInterleaved2(load(0), load(1), d, out);
    if constexpr (kColumns == 3) hn::StoreInterleaved3(load(0), load(1), load(2), d, out);
    if constexpr (kColumns == 4) hn::StoreInterleaved4(load(0), load(1), load(2), load(3), d, out);
  }
}

// For a dense source of 2 to 4 rows.
template <class T, int64_t kRows>
HWY_INLINE void Deinterleave(const CopyLoops& loops, const uint8_t* from, uint8_t* to) {
  constexpr int64_t kSize = sizeof(T), kLanes = 16 / kSize;
  const hn::Full128<T> d;
  const hn::Full128<uint8_t> bytes;
  const int64_t columns = loops.columns.size, stride = loops.rows.to;
  for (int64_t next_column = 0; next_column < columns; next_column += kLanes) {
    const int64_t column = std::min(next_column, columns - kLanes);
    const T* const in = reinterpret_cast<const T*>(from + column * kRows * kSize);
    hn::Vec128<T> v[kRows];
    if constexpr (kRows == 2) hn::LoadInterleaved2(d, in, v[0], v[1]);
    if constexpr (kRows == 3) hn::LoadInterleaved3(d, in, v[0], v[1], v[2]);
    if constexpr (kRows == 4) hn::LoadInterleaved4(d, in, v[0], v[1], v[2], v[3]);
    HWY_UNROLL(4)
    for (int64_t i = 0; i < kRows; ++i) {
      hn::StoreU(hn::BitCast(bytes, v[i]), bytes, to + i * stride + column * kSize);
    }
  }
}

// Null if the plane is too narrow for all of the above.
template <class T>
Copier ChooseTransposition(const CopyLoops& loops) {
  constexpr int64_t kSize = sizeof(T), kSide = 16 / kSize;
  const int64_t columns = loops.columns.size, rows = loops.rows.size;
  if constexpr (kSize == 1 || kSize == 4) {
    if (rows >= kSide && loops.rows.to == columns * kSize) {
      if (columns == 2) return EachPlane<Interleave<T, 2>>;
      if (columns == 3) return EachPlane<Interleave<T, 3>>;
      if constexpr (kSize == 1) {
        if (columns == 4) return EachPlane<Interleave<T, 4>>;
      }
    }
    if (columns >= kSide && loops.columns.from == rows * kSize) {
      if (rows == 2) return EachPlane<Deinterleave<T, 2>>;
      if (rows == 3) return EachPlane<Deinterleave<T, 3>>;
      if constexpr (kSize == 1) {
        if (rows == 4) return EachPlane<Deinterleave<T, 4>>;
      }
    }
  }
  if (columns >= kSide && rows >= kSide) {
    using Wide = hn::ScalableTag<T>;
    return columns >= int64_t{hn::MaxLanes(Wide())} ? EachPlane<TransposeTiles<Wide>>
                                                    : EachPlane<TransposeTiles<hn::Full128<T>>>;
  }
  if constexpr (kSize == 1) {
    if (columns >= 8 && rows >= 8) return EachPlane<TransposeTiles<hn::Full64<T>>>;
  }
  return nullptr;
}

}  // namespace doppio::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
