#include "operators/onnxifi/stated_outputs.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "doppio/backend.h"
#include "doppio/proto/doppio.pb.h"

namespace doppio {
namespace {

float ToScale(double scale) {
  DOPPIO_CHECK(scale > 0 && scale <= std::numeric_limits<float>::max(),
               "output_qshape_info needs positive, finite scales but has ", scale);
  return static_cast<float>(scale);
}

int32_t ToZeroPoint(double bias) {
  DOPPIO_CHECK(std::abs(bias) < (1 << 30) && bias == std::floor(bias),
               "output_qshape_info needs biases that are zero points but has ", bias);
  return static_cast<int32_t>(bias);
}

Quantization QuantizationOf(const QTensorProto& proto) {
  if (!proto.is_multiparam()) {
    // Caffe2 writes a scale of 0 where its shape inference knew none.
    if (proto.scale() == 0) return {};
    return Quantization::PerTensor(ToScale(proto.scale()), ToZeroPoint(proto.bias()));
  }
  std::vector<float> scales;
  std::vector<int32_t> zero_points;
  for (const double scale : proto.scales()) scales.push_back(ToScale(scale));
  for (const double bias : proto.biases()) zero_points.push_back(ToZeroPoint(bias));
  if (scales.size() == 1 && zero_points.size() == 1) {
    return Quantization::PerTensor(scales[0], zero_points[0]);
  }
  return Quantization::PerChannel(std::move(scales), std::move(zero_points), proto.axis());
}

}  // namespace

Quantization StatedOutput::For(DType dtype) const {
  if (dtype != (is_signed ? DType::kUint8 : DType::kInt8)) return quantization;
  return ShiftZeroPoints(quantization, is_signed ? 128 : -128);
}

std::vector<StatedOutput> ReadStatedOutputs(const Argument& qtensors,
                                            const std::vector<std::string>& names) {
  std::vector<StatedOutput> stated(names.size());
  if (qtensors.kind == Argument::Kind::kEmpty) return stated;
  ArgumentDef def;
  DOPPIO_CHECK(qtensors.kind == Argument::Kind::kOther && def.ParsePartialFromString(qtensors.s) &&
                   !def.qtensors().empty(),
               "output_qshape_info must be a list of qtensors");
  for (const QTensorProto& proto : def.qtensors()) {
    const auto name = std::ranges::find(names, proto.name());
    DOPPIO_CHECK(name != names.end(), "output_qshape_info describes ", Quoted(proto.name()),
                 ", which is not among output_names");
    stated[name - names.begin()] = {
        QuantizationOf(proto),
        proto.has_data_type() ? proto.data_type() == TensorProto::INT8 : proto.is_signed()};
  }
  return stated;
}

}  // namespace doppio
