#include "interop/onnx_export/writer.h"

#include <onnx/onnx_pb.h>

#include <charconv>
#include <limits>
#include <map>
#include <tuple>

#include "core/backend/unique_names.h"
#include "interop/onnx_export/element_types.h"

namespace doppio::onnx_export {
namespace {

constexpr int kOpset = 17;
constexpr int kIrVersion = 8;  // The one that came with that opset.

void Describe(const Operand& value, const std::vector<std::string>& dims,
              onnx::ValueInfoProto& info) {
  info.set_name(value.name);
  onnx::TypeProto::Tensor& type = *info.mutable_type()->mutable_tensor_type();
  type.set_elem_type(ToOnnx(value.dtype));
  onnx::TensorShapeProto& shape = *type.mutable_shape();
  for (const std::string& text : dims) {
    onnx::TensorShapeProto::Dimension& dim = *shape.add_dim();
    if (text.empty()) continue;
    int64_t number = 0;
    const char* const end = text.data() + text.size();
    if (std::from_chars(text.data(), end, number).ptr == end) {
      dim.set_dim_value(number);
    } else {
      dim.set_dim_param(text);
    }
  }
}

void Fill(const Argument& from, onnx::AttributeProto& to) {
  to.set_name(from.name);
  if (from.kind == Argument::Kind::kInt) {
    to.set_type(onnx::AttributeProto::INT);
    to.set_i(from.i);
  } else if (from.kind == Argument::Kind::kFloat) {
    to.set_type(onnx::AttributeProto::FLOAT);
    to.set_f(from.f);
  } else if (from.kind == Argument::Kind::kString) {
    to.set_type(onnx::AttributeProto::STRING);
    to.set_s(from.s);
  } else {
    to.set_type(onnx::AttributeProto::INTS);
    for (const int64_t value : from.ints) to.add_ints(value);
  }
}

// Says in the file what the integers of an input or an output stand for.
void Annotate(const Operand& codes, const std::vector<Operand>& parameters,
              onnx::GraphProto& graph) {
  onnx::TensorAnnotation& annotation = *graph.add_quantization_annotation();
  annotation.set_tensor_name(codes.name);
  for (size_t i = 0; i < parameters.size(); ++i) {
    onnx::StringStringEntryProto& entry = *annotation.add_quant_parameter_tensor_names();
    entry.set_key(i == 0 ? "SCALE_TENSOR" : "ZERO_POINT_TENSOR");
    entry.set_value(parameters[i].name);
  }
}

}  // namespace

struct Writer::Data {
  onnx::ModelProto model;
  onnx::GraphProto& graph = *model.mutable_graph();
  UniqueNames names;
  // Per-tensor ones are shared among all their uses.
  std::map<std::tuple<DType, float, int32_t>, std::vector<Operand>> parameters;
};

Writer::Writer(const std::string& graph_name) : data_(std::make_unique<Data>()) {
  data_->model.set_ir_version(kIrVersion);
  data_->model.set_producer_name("doppio");
  data_->model.add_opset_import()->set_version(kOpset);
  data_->graph.set_name(graph_name.empty() ? "net" : graph_name);
}

Writer::~Writer() = default;

std::string Writer::TakeName(const std::string& wanted) { return data_->names.Take(wanted); }

void Writer::AddInput(const Operand& input, const std::vector<std::string>& dims) {
  Describe(input, dims, *data_->graph.add_input());
  SetStem(input.name);
  if (input.quantization) Annotate(input, Parameters(input), data_->graph);
}

void Writer::AddOutput(const Operand& value, const std::string& name) {
  SetStem(name);
  Operand output = Apply("Identity", {value});
  data_->graph.mutable_node()->rbegin()->set_output(0, output.name = name);
  Describe(output, std::vector<std::string>(output.rank), *data_->graph.add_output());
  if (output.quantization) Annotate(output, Parameters(output), data_->graph);
}

Operand Writer::Constant(const Tensor& tensor) {
  onnx::TensorProto& proto = *data_->graph.add_initializer();
  proto.set_name(TakeName(stem_));
  proto.set_data_type(ToOnnx(tensor.dtype()));
  for (const int64_t dim : tensor.shape()) proto.add_dims(dim);
  proto.set_raw_data(reinterpret_cast<const char*>(tensor.bytes().data()), tensor.bytes().size());
  return {proto.name(), tensor.dtype(), tensor.rank(), tensor.quantization()};
}

Operand Writer::Ints(const std::vector<int64_t>& values) {
  return Constant(Tensor::Borrow<int64_t>(values, {std::ssize(values)}));
}

Operand Writer::Float(float value) { return Constant(Tensor::From<float>({value}, {})); }

std::vector<Operand> Writer::Parameters(const Operand& codes) {
  const Quantization& quantization = codes.quantization;
  const std::tuple key(codes.dtype, quantization.scale(), quantization.zero_point());
  if (!quantization.per_channel() && data_->parameters.contains(key)) return data_->parameters[key];
  const Shape shape =
      quantization.per_channel() ? Shape{std::ssize(quantization.scales())} : Shape();
  Tensor zero_points(codes.dtype, shape);
  Dispatch<uint8_t, int8_t, uint16_t, int16_t, int32_t>(codes.dtype, [&]<class T>(T) {
    std::ranges::transform(quantization.zero_points(), zero_points.mutable_values<T>().begin(),
                           [](int32_t zero_point) { return static_cast<T>(zero_point); });
  });
  std::vector<Operand> made = {Constant(Tensor::Borrow<float>(quantization.scales(), shape)),
                               Constant(zero_points)};
  if (!quantization.per_channel()) data_->parameters[key] = made;
  return made;
}

std::vector<Operand> Writer::Apply(const char* type, const std::vector<Operand>& inputs,
                                   const Attributes& attributes, size_t output_count) {
  onnx::NodeProto& node = *data_->graph.add_node();
  node.set_op_type(type);
  for (const Operand& input : inputs) node.add_input(input.name);
  for (const Argument& attribute : attributes) Fill(attribute, *node.add_attribute());
  std::vector<Operand> outputs(output_count, inputs[0]);
  for (Operand& output : outputs) node.add_output(output.name = TakeName(stem_));
  node.set_name(outputs[0].name);
  return outputs;
}

Operand Writer::Apply(const char* type, const std::vector<Operand>& inputs,
                      const Attributes& attributes) {
  return Apply(type, inputs, attributes, 1)[0];
}

std::string Writer::Serialize() const {
  const size_t bytes = data_->model.ByteSizeLong();
  DOPPIO_CHECK(bytes <= static_cast<size_t>(std::numeric_limits<int32_t>::max()),
               "an ONNX model can have up to 2 GiB, but this one would have ", bytes, " bytes");
  return data_->model.SerializeAsString();
}

}  // namespace doppio::onnx_export
