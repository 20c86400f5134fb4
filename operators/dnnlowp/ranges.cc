#include "operators/dnnlowp/ranges.h"

#include <algorithm>
#include <cmath>

#include "kernels/common/extremes.h"

namespace doppio {
namespace {

constexpr char kSparsityDoc[] = "Gives floats of both signs the zero point 128.";
constexpr char kPowerDoc[] = "Rounds a chosen scale up to a power of two.";

}  // namespace

void RangeRules::DeclareForActivations(const Declaration<RangeRules>& args) {
  args.Arg("preserve_activation_sparsity", &RangeRules::preserve_sparsity, kSparsityDoc)
      .Arg("force_scale_power_of_two", &RangeRules::power_of_two, kPowerDoc)
      .Arg("activation_quantization_kind", &RangeRules::kind, "For floats, it must be min_max.")
      .Arg("activation_precision", &RangeRules::precision, "For floats, it must be 8.");
}

void RangeRules::DeclareForWeights(const Declaration<RangeRules>& args) {
  args.Arg("preserve_weight_sparsity", &RangeRules::preserve_sparsity, kSparsityDoc)
      .Arg("force_scale_power_of_two", &RangeRules::power_of_two, kPowerDoc)
      .Arg("weight_quantization_kind", &RangeRules::kind, "For floats, it must be min_max.")
      .Arg("weight_precision", &RangeRules::precision, "For floats, it must be 8.");
}

RangeRules::Choice RangeRules::Choose(std::span<const float> values) const {
  if ((kind != "min_max" && kind != "MIN_MAX") || precision != 8) {
    FailAs(ErrorKind::kUnsupported, "floats are quantized to 8 bits by min_max, not to ", precision,
           " by ", Quoted(kind));
  }
  float lows[kernels::kExtremesBatch] = {}, highs[kernels::kExtremesBatch] = {};
  if (values.size() >= 32) {
    kernels::RowExtremes(values.data(), 1, values.size(), lows, highs);
  } else {
    for (const float& value : values) kernels::TakeInExtremes({&value, 1}, lows, highs);
  }
  DOPPIO_CHECK(std::isfinite(lows[0]) && std::isfinite(highs[0]),
               "cannot choose a range for values from ", lows[0], " to ", highs[0]);
  float low = std::min(lows[0], 0.0f), high = std::max(highs[0], 0.0f);
  const bool centred = preserve_sparsity && low < 0 && high > 0;
  if (centred) {
    const float step = std::max(low / -128, high / 127);
    low = -128 * step;
    high = 127 * step;
  }
  auto scale = static_cast<float>((double{high} - low) / 255);
  if (scale == 0 || std::isinf(1 / scale)) scale = 0.1f;
  if (power_of_two) scale = std::exp2(std::ceil(std::log2(scale)));
  const double zero_point = centred ? 128 : std::nearbyint(-double{low} / scale);
  // FBGEMM keeps a scale from being subnormal as a float16.
  return {std::max(scale, 6.1e-5f), static_cast<int32_t>(std::clamp(zero_point, 0.0, 255.0))};
}

}  // namespace doppio
