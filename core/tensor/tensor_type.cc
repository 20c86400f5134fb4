#include "doppio/detail/tensor_type.h"

#include <limits>
#include <utility>

#include "core/base/error_kind.h"
#include "doppio/limits.h"

namespace doppio {
namespace {

void ValidateQuantization(const TensorType& type) {
  const Quantization& quantization = type.quantization;
  if (quantization.per_channel()) {
    DOPPIO_CHECK(quantization.axis() < type.rank(), "the channel axis ", quantization.axis(),
                 " is out of range for the shape ", type.shape);
    DOPPIO_CHECK(std::cmp_equal(quantization.scales().size(), type.shape[quantization.axis()]),
                 "there are ", quantization.scales().size(), " scales for axis ",
                 quantization.axis(), " of the shape ", type.shape);
  }
  DOPPIO_CHECK(type.dtype == DType::kInt32 || type.dtype == DType::kInt8 ||
                   type.dtype == DType::kUint8 || type.dtype == DType::kInt16 ||
                   type.dtype == DType::kUint16,
               "a tensor of ", type.dtype, " cannot be quantized");
  Dispatch<uint8_t, int8_t, uint16_t, int16_t, int32_t>(type.dtype, [&]<class T>(T) {
    for (const int32_t zero_point : quantization.zero_points()) {
      DOPPIO_CHECK(std::in_range<T>(zero_point), "the zero point ", zero_point,
                   " is outside the range of ", type.dtype);
    }
  });
}

}  // namespace

int64_t CheckedAdd(int64_t a, int64_t b) {
  DOPPIO_CHECK(b >= 0 ? a <= std::numeric_limits<int64_t>::max() - b
                      : a >= std::numeric_limits<int64_t>::min() - b,
               "the size ", a, " + ", b, " overflows 64 bits");
  return a + b;
}

int64_t CheckedMultiply(int64_t a, int64_t b) {
  // Below 2^63 by more than the rounding error of a product of doubles.
  constexpr double kLargest = 9.2e18;
  const double estimate = static_cast<double>(a) * static_cast<double>(b);
  DOPPIO_CHECK(estimate < kLargest && estimate > -kLargest, "the size ", a, " x ", b,
               " overflows 64 bits");
  return a * b;
}

void Validate(const TensorType& type) {
  // Dimensions of 0 are skipped. So even for an empty tensor, no product of dimensions overflows.
  double bytes = static_cast<double>(SizeOf(type.dtype));
  for (const int64_t dim : type.shape) {
    DOPPIO_CHECK(dim >= 0, "the shape ", type.shape, " has a negative dimension");
    if (dim > 0) bytes *= static_cast<double>(dim);
  }
  const int64_t limit = GetMemoryLimits().tensor_bytes;
  DOPPIO_CHECK_AS(kOutOfResources, bytes <= static_cast<double>(limit), "a tensor of ", type.dtype,
                  type.shape, " is past the limit of ", limit, " bytes for one tensor");
  if (type.quantization) ValidateQuantization(type);
}

std::string ToString(const TensorType& type) {
  if (type.dtype == DType::kUndefined) return "no tensor";
  const Quantization& quantization = type.quantization;
  const std::string plain = Text(type.dtype, type.shape);
  if (quantization.per_channel()) {
    return Text(plain, " (quantized along axis ", quantization.axis(), ")");
  }
  return quantization ? Text(plain, " (scale ", quantization.scale(), ", zero point ",
                             quantization.zero_point(), ")")
                      : plain;
}

}  // namespace doppio
