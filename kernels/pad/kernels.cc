#include "kernels/pad/kernels.h"

#include "doppio/detail/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/pad/kernels.cc"

#include <hwy/foreach_target.h>

#include "kernels/common/vector_loop-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {
namespace {

constexpr hn::ScalableTag<uint8_t> d;
constexpr hn::Full128<uint8_t> d128;

class Shuffle {
 public:
  HWY_INLINE explicit Shuffle(const PadShuffle& step)
      : picks_(hn::LoadU(d128, step.picks)),
        constants_(hn::LoadU(d128, step.constants)),
        from_(step.from),
        to_(step.to) {}

  HWY_INLINE void Apply(const uint8_t* from, uint8_t* to) const {
    const auto picked = hn::TableLookupBytesOr0(hn::LoadU(d128, from + from_), picks_);
    hn::StoreU(hn::Or(picked, constants_), d128, to + to_);
  }

 private:
  hn::Vec<decltype(d128)> picks_, constants_;
  size_t from_, to_;
};

HWY_INLINE void Copy(const uint8_t* from, size_t bytes, uint8_t* to) {
  for (size_t i = 0; i < bytes; i += hn::Lanes(d)) hn::StoreU(hn::LoadU(d, from + i), d, to + i);
}

}  // namespace

void PadUnits(const PadUnit& shared, const uint8_t* from, int step, size_t count, uint8_t* to) {
  const PadUnit unit = shared;  // A local copy, which stores of bytes cannot alias.
  const ptrdiff_t stride = step * static_cast<ptrdiff_t>(unit.input_bytes);
  const auto for_each_unit = [&](const auto& pad) HWY_ATTR {
    for (size_t i = 0; i < count; ++i) {
      pad(from + static_cast<ptrdiff_t>(i) * stride, to + i * unit.output_bytes);
    }
  };
  // The usual cases keep their shuffles in registers.
  if (step == 1 && unit.copy_bytes == unit.input_bytes && unit.copy_bytes == unit.output_bytes) {
    Copy(from, count * unit.copy_bytes, to);
  } else if (unit.before.size() == 1 && unit.after.size() == 1) {
    const Shuffle left(unit.before[0]), right(unit.after[0]);
    for_each_unit([&](const uint8_t* x, uint8_t* y) HWY_ATTR {
      left.Apply(x, y);
      Copy(x + unit.copy_from, unit.copy_bytes, y + unit.copy_to);
      right.Apply(x, y);
    });
  } else if (unit.before.size() == 1 && unit.after.empty() && unit.copy_bytes == 0) {
    const Shuffle whole(unit.before[0]);
    for_each_unit([&](const uint8_t* x, uint8_t* y) HWY_ATTR { whole.Apply(x, y); });
  } else {
    for_each_unit([&](const uint8_t* x, uint8_t* y) HWY_ATTR {
      for (const PadShuffle& shuffle : unit.before) Shuffle(shuffle).Apply(x, y);
      Copy(x + unit.copy_from, unit.copy_bytes, y + unit.copy_to);
      for (const PadShuffle& shuffle : unit.after) Shuffle(shuffle).Apply(x, y);
    });
  }
}

void FillPattern(uint64_t pattern, size_t bytes, uint8_t* to) {
  const auto v = hn::BitCast(d, hn::Set(hn::ScalableTag<uint64_t>(), pattern));
  for (size_t i = 0; i < bytes; i += hn::Lanes(d)) hn::StoreU(v, d, to + i);
}

}  // namespace doppio::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::kernels {

HWY_EXPORT(PadUnits);
HWY_EXPORT(FillPattern);

void PadUnits(const PadUnit& unit, const std::byte* from, int step, size_t count, std::byte* to) {
  const auto* const x = reinterpret_cast<const uint8_t*>(from);
  HWY_DYNAMIC_DISPATCH(PadUnits)(unit, x, step, count, reinterpret_cast<uint8_t*>(to));
}

void FillPattern(uint64_t pattern, size_t bytes, std::byte* to) {
  HWY_DYNAMIC_DISPATCH(FillPattern)(pattern, bytes, reinterpret_cast<uint8_t*>(to));
}

}  // namespace doppio::kernels
#endif
