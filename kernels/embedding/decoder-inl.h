// Decodes the rows of a table into sums, for pooling_kernels.cc. See vector_loop-inl.h for the
// guard.
#if defined(DOPPIO_DECODER_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DOPPIO_DECODER_INL_H_
#undef DOPPIO_DECODER_INL_H_
#else
#define DOPPIO_DECODER_INL_H_
#endif

#include <cstring>
#include <type_traits>

#include "kernels/common/half-inl.h"
#include "kernels/embedding/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::kernels::HWY_NAMESPACE {

template <class T>
HWY_INLINE T Read(const uint8_t* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

// How one vector of a row's units is added to kFields vectors of sums. kPlain is for the usual
// lookup, which has no weights and has its scales, if any, as far apart as its rows.
template <Encoding kEncoding, bool kPlain, class D = hn::ScalableTag<float>>
struct Decoder {
  using DF = D;
  using VF = hn::Vec<DF>;
  static constexpr size_t kLanes = hn::MaxLanes(DF());
  static constexpr bool kGeneral = !kPlain;
  static constexpr bool kCoded = kEncoding != Encoding::kFloat && kEncoding != Encoding::kHalf;
  static constexpr size_t kFields =
      kEncoding == Encoding::k4Bit ? 2 : (kEncoding == Encoding::k2Bit ? 4 : 1);
  static constexpr int kBits = 8 / static_cast<int>(kFields);
  static constexpr size_t kTrailerBytes = kFields == 1 ? 8 : 4;
  using Unit =
      std::conditional_t<kCoded, uint8_t,
                         std::conditional_t<kEncoding == Encoding::kHalf, uint16_t, float>>;
  using Units = hn::Rebind<Unit, DF>;

  // The scale in the even lanes and the bias in the odd ones.
  static HWY_INLINE VF ScaleAndBias(const uint8_t* from) {
    if constexpr (kFields == 1) {
      return hn::BitCast(DF(), hn::Set(hn::Repartition<double, DF>(), Read<double>(from)));
    } else {
      const hn::Rebind<uint16_t, DF> du;
      const auto pairs = hn::Set(hn::Repartition<uint32_t, decltype(du)>(), Read<uint32_t>(from));
      return FromHalfBits(DF(), hn::BitCast(du, pairs));
    }
  }

  static HWY_INLINE void Add(hn::Vec<Units> units, VF factor, VF* sums) {
    if constexpr (kEncoding == Encoding::kFloat) {
      sums[0] = kPlain ? hn::Add(units, sums[0]) : hn::MulAdd(units, factor, sums[0]);
    } else if constexpr (kEncoding == Encoding::kHalf) {
      sums[0] = hn::MulAdd(FromHalfBits(DF(), units), factor, sums[0]);
    } else {
      // Codes are masked but not shifted down: Store makes up for that once per bag.
      const hn::RebindToSigned<DF> di;
      const auto bytes = hn::PromoteTo(di, units);
      HWY_UNROLL(4)
      for (size_t f = 0; f < kFields; ++f) {
        const auto mask = hn::Set(di, ((1 << kBits) - 1) << (f * kBits));
        const VF codes = hn::ConvertTo(DF(), kFields == 1 ? bytes : hn::And(bytes, mask));
        sums[f] = hn::MulAdd(codes, factor, sums[f]);
      }
    }
  }

  static HWY_INLINE void Store(const VF* sums, VF bias, VF factor, float* to) {
    const DF d;
    const auto field = [&](size_t f) HWY_ATTR {
      if constexpr (!kCoded) return hn::Mul(sums[f], factor);
      const VF shift = hn::Set(d, 1 / static_cast<float>(1 << (f * kBits)));
      return hn::Mul(hn::MulAdd(sums[f], shift, bias), factor);
    };
    if constexpr (kFields == 1) {
      hn::StoreU(field(0), d, to);
    } else if constexpr (kFields == 2) {
      hn::StoreInterleaved2(field(0), field(1), d, to);
    } else {
      hn::StoreInterleaved4(field(0), field(1), field(2), field(3), d, to);
    }
  }
};

}  // namespace doppio::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
