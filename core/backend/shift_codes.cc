#include <algorithm>
#include <cstring>

#include "doppio/backend.h"

namespace doppio {
namespace {

bool IsShifted(const Quantization& from, int32_t shift, const Quantization& to) {
  return to.axis() == from.axis() && std::ranges::equal(to.scales(), from.scales()) &&
         std::ranges::equal(
             to.zero_points(), from.zero_points(),
             [shift](int32_t after, int32_t before) { return after == before + shift; });
}

}  // namespace

Quantization ShiftZeroPoints(const Quantization& from, int32_t shift) {
  if (!from.per_channel()) return Quantization::PerTensor(from.scale(), from.zero_point() + shift);
  std::vector<int32_t> zero_points;
  for (const int32_t zero_point : from.zero_points()) zero_points.push_back(zero_point + shift);
  return Quantization::PerChannel({from.scales().begin(), from.scales().end()},
                                  std::move(zero_points), from.axis());
}

void ShiftCodes(const Tensor& from, Tensor& to) {
  DOPPIO_CHECK((types::kQuantizedUint8 | types::kQuantizedInt8).Contains(from.type()),
               "expected quantized uint8 or int8 but got ", from.type());
  const bool to_int8 = from.dtype() == DType::kUint8;
  const int32_t shift = to_int8 ? -128 : 128;
  // Keeping the last quantization saves allocating a per-channel one on every run.
  const bool same = IsShifted(from.quantization(), shift, to.quantization());
  to.Reset({to_int8 ? DType::kInt8 : DType::kUint8, from.shape(),
            same ? to.quantization() : ShiftZeroPoints(from.quantization(), shift)});

  // Either way it is the top bit that changes. Compilers turn blocks of one size into vectors.
  constexpr size_t kBlock = 32;
  const std::span<const std::byte> x = from.bytes();
  std::byte* const y = to.mutable_bytes().data();
  size_t i = 0;
  for (; i + kBlock <= x.size(); i += kBlock) {
    uint64_t words[kBlock / sizeof(uint64_t)];
    std::memcpy(words, x.data() + i, kBlock);
    for (uint64_t& word : words) word ^= 0x8080808080808080U;
    std::memcpy(y + i, words, kBlock);
  }
  for (; i < x.size(); ++i) y[i] = x[i] ^ std::byte{0x80};
}

}  // namespace doppio
