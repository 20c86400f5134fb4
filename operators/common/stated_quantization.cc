#include "operators/common/stated_quantization.h"

namespace doppio {

void StatedQuantization::Check(const TensorType& x) const {
  if (!scale && !zero_point) return;
  const Quantization& kept = x.quantization;
  const float stated_scale = scale.value_or(kept.scale());
  const int64_t stated_zero_point = zero_point.value_or(kept.zero_point());
  DOPPIO_CHECK(
      !kept.per_channel() && stated_scale == kept.scale() && stated_zero_point == kept.zero_point(),
      "Y_scale ", stated_scale, " and Y_zero_point ", stated_zero_point,
      " must be those of the input, which is ", x);
}

void StatedQuantization::Declare(const Declaration<StatedQuantization>& args) {
  args.Arg("Y_scale", &StatedQuantization::scale, "If given, it must be the input's.")
      .Arg("Y_zero_point", &StatedQuantization::zero_point, "If given, it must be the input's.");
}

}  // namespace doppio
