#pragma once

#include <optional>

#include "doppio/operator.h"
#include "kernels/quantize/kernels.h"

namespace doppio {

// The arguments that say which integers a quantizer makes.
struct QuantizedRange {
  enum class Type : uint8_t { kUint8, kInt8, kUint16, kInt16, kInt32 };
  Type type = Type::kUint8;
  std::optional<int64_t> quant_min, quant_max;

  static void Declare(const Declaration<QuantizedRange>& group);
  DType dtype() const;
  IntegerRange range() const;
  void Validate() const;
};

// The kernels' parameters for one quantized type, with the tables that they point to.
class AffineTables {
 public:
  void PrepareQuantize(const TensorType& type, IntegerRange range, kernels::Formula formula);
  void PrepareDequantize(const TensorType& type);
  const kernels::Affine& affine() const { return affine_; }
  const Quantization& quantization() const { return quantization_; }

 private:
  // Does next to nothing if only the batch size changed.
  void Prepare(const TensorType& type, bool invert_scales);

  kernels::Affine affine_;
  Quantization quantization_;
  Buffer<float> factors_;
  Buffer<int32_t> zero_points_;
};

// QuantizePerTensor, QuantizePerChannel and Int8Quantize.
struct QuantizeOp {
  QuantizedRange integers{};
  std::optional<float> scale{};
  std::optional<int64_t> zero_point{};
  std::optional<int64_t> axis{};  // Set for QuantizePerChannel.
  kernels::Formula formula = kernels::Formula::kMultiply;
  int64_t activation_precision = 8;

  void Configure(Setup& setup);
  void Validate() const;
  void Infer(InferContext& ctx) const;
  void Run(OpContext& ctx) const;
};

// Dequantize and Int8Dequantize.
struct DequantizeOp {
  void Infer(InferContext& ctx) const;
  void Run(OpContext& ctx) const;
};

}  // namespace doppio
