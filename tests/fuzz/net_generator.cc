#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <limits>

#include "doppio/doppio.h"
#include "doppio/random_tensor.h"
#include "tests/fuzz/targets.h"

// Nets built from the registry's declarations alone, so that a new operator is covered unasked.
// Most choices are small and drawn from a few sizes per net, so that shapes often fit together and
// the kernels are reached; the rest are extreme.

namespace doppio::fuzz {
namespace {

using Count = PortSchema::Count;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

class Generator {
 public:
  explicit Generator(std::string_view bytes) : bytes_(bytes) {}

  void Generate(std::string_view first_type) {
    static const std::vector<std::string> types = OperatorNames();
    const size_t index = Below(256);
    const std::string& any = types[(index * 256 + Below(256)) % types.size()];
    wild_ = Below(4) == 3;
    rank_ = Pick<size_t>({2, 4, 1, 2, 4, 3, 0, 5});
    for (int64_t& size : sizes_) size = Pick<int64_t>({2, 1, 3, 4, 5, 8, 12, 17, 33, 67, 0});
    net.ops.push_back(Operator(first_type.empty() ? any : std::string(first_type), 0));
    for (size_t more = first_type.empty() ? Pick<size_t>({0, 0, 1, 2}) : 0; more > 0; --more) {
      const size_t next = Below(256);
      net.ops.push_back(Operator(types[(next * 256 + Below(256)) % types.size()], 0));
    }
  }

  size_t Below(size_t limit) {
    if (bytes_.empty()) return 0;
    const auto byte = static_cast<uint8_t>(bytes_.front());
    bytes_.remove_prefix(1);
    return byte % limit;
  }

  NetSpec net;
  TensorMap tensors;

 private:
  template <class T>
  T Pick(std::initializer_list<T> choices) {
    return choices.begin()[Below(choices.size())];
  }
  bool Wild() { return wild_ && Below(4) == 3; }
  int64_t Size() {
    return Wild() ? static_cast<int64_t>(Below(70)) : sizes_[Pick<int>({0, 0, 0, 1, 2})];
  }

  int64_t Integer() {
    if (Wild()) {
      return Pick<int64_t>({-2, -7, 255, 65536, INT32_MAX, INT32_MIN, int64_t{1} << 32,
                            int64_t{1} << 62, INT64_MAX, INT64_MIN});
    }
    return Pick<int64_t>({1, 1, 0, 2, 3, -1, sizes_[0]});
  }

  float Real() {
    if (Wild()) {
      return Pick<float>({0, -1, 1e-45f, 1e-20f, 3e38f, -3e38f, 3e9f, kInfinity, -kInfinity,
                          std::numeric_limits<float>::quiet_NaN()});
    }
    return Pick<float>({1, 0.5f, 2, 0.03f});
  }

  template <class T>
  void Spoil(std::span<T> values) {
    T& value = values[Below(256) % values.size()];
    if constexpr (std::is_floating_point_v<T>) {
      value = Real();
    } else if constexpr (std::is_same_v<T, Half>) {
      value = ToHalf(Real());
    } else {
      value = static_cast<T>(Integer());
    }
  }

  Tensor NewTensor(TypeSet accepted, bool first) {
    std::vector<TensorType> choices;
    for (const DType dtype :
         {DType::kFloat, DType::kInt32, DType::kInt64, DType::kUint8, DType::kInt8, DType::kHalf,
          DType::kDouble, DType::kBool, DType::kInt16, DType::kUint16, DType::kString}) {
      if (accepted.Contains({dtype})) choices.push_back({dtype});
      const TensorType quantized{dtype, {}, Quantization::PerTensor(Wild() ? 1e30f : 0.1f, 3)};
      if (accepted.Contains(quantized)) choices.push_back(quantized);
    }
    TensorType type = choices.empty()
                          ? TensorType{DType::kFloat}
                          : choices[(Below(3) == 2 ? Below(256) : dtype_) % choices.size()];
    const size_t rank = first ? rank_ : Pick<size_t>({rank_, 1, 1, 1, rank_, 2, 0, Below(5)});
    for (size_t axis = 0; axis < rank; ++axis) {
      const int64_t size = Size();
      type.shape.Append(type.size() * size <= 20000 ? size : 1);
    }
    if (type.quantization && rank > 0 && Below(5) == 4) {
      const auto axis = static_cast<int>(Below(rank));
      const auto channels = static_cast<size_t>(type.shape[axis]);
      type.quantization = Quantization::PerChannel(std::vector<float>(channels, 0.25f),
                                                   std::vector<int32_t>(channels, 1), axis);
    }
    if (type.dtype == DType::kString) return Tensor(type);
    const bool index = type.dtype == DType::kInt32 || type.dtype == DType::kInt64;
    const double low = index ? Pick<double>({1, 0, 1, -1}) : Pick<double>({0.1, -2});
    Tensor tensor = RandomTensor(
        type, low, index ? Pick<double>({1, 1, 3}) : Pick<double>({1, 9, 255}), Below(256));
    if (wild_ && tensor.size() > 0) {
      DispatchNumeric(type.dtype, [&]<class T>(T) { Spoil(tensor.mutable_values<T>()); });
    }
    return tensor;
  }

  Argument NewArgument(const ArgSchema& declared, int depth) {
    const std::string name(declared.name);
    const std::string_view kind =
        Wild() ? Pick({"int", "float", "ints", "floats", "string"}) : declared.codec->type_name;
    const size_t count =
        Pick<size_t>({rank_, 2, 1, 4, 2 * rank_, static_cast<size_t>(sizes_[0]), 0});
    if (!declared.choices.empty()) {
      return Argument::String(name, declared.choices[Below(declared.choices.size())]);
    }
    if (kind == "net") {
      NetSpec nested;
      static const std::vector<std::string> types = OperatorNames();
      if (depth < 2)
        nested.ops.push_back(Operator(types[Below(256) * 7 % types.size()], depth + 1));
      return Argument::Net(name, std::move(nested));
    }
    const auto word = [&] {
      return Pick({"uint8", "float", "minidb", "int8", "b0", "NHWC", "C", "", "safetensors", "%d"});
    };
    if (kind == "string") return Argument::String(name, word());
    if (kind == "strings")
      return Argument::Strings(name, std::vector<std::string>(count % 3, word()));
    if (kind == "float" || (kind == "int or float" && Below(2) == 1))
      return Argument::Float(name, Real());
    if (kind == "floats" || (kind == "any" && Below(2) == 1)) {
      std::vector<float> values(count);
      for (float& value : values) value = Real();
      return Argument::Floats(name, values);
    }
    if (kind == "ints" || kind == "any") {
      std::vector<int64_t> values(count);
      const bool ascending = Below(4) == 3;
      for (size_t i = 0; i < count; ++i)
        values[i] = ascending ? static_cast<int64_t>(i) : Integer();
      return Argument::Ints(name, std::move(values));
    }
    return Argument::Int(name,
                         kind == "0 or 1" ? 1 - static_cast<int64_t>(Below(3) / 2) : Integer());
  }

  size_t Repeats(const PortSchema& port) {
    if (port.count == Count::kOne) return 1;
    if (port.count == Count::kOptional) return Below(2);
    return Below(4) + (port.count == Count::kOneOrMore ? 1 : 0);
  }

  OpSpec Operator(const std::string& type, int depth) {
    const Schema& schema = *FindSchema(type);
    OpSpec op{type};
    dtype_ = Below(3) == 2 ? Below(256) : 0;
    if (Below(4) == 3) op.engine = "DNNLOWP";
    for (const PortSchema& port : schema.inputs) {
      for (size_t n = Repeats(port); n > 0; --n) {
        if (!last_output_.empty() && Below(op.inputs.empty() ? 1 : 4) == 0) {
          op.inputs.push_back(last_output_);
          continue;
        }
        Tensor tensor = NewTensor(port.types, op.inputs.empty());
        tensors[op.inputs.emplace_back(Text("b", names_++))] = std::move(tensor);
      }
    }
    for (const PortSchema& port : schema.outputs) {
      for (size_t n = Repeats(port); n > 0; --n) op.outputs.push_back(Text("b", names_++));
    }
    if (!op.inputs.empty() && !op.outputs.empty() && Below(8) == 7) op.outputs[0] = op.inputs[0];
    const size_t rarity = 2 + schema.args.size() / 3;
    for (const ArgSchema& declared : schema.args) {
      if (declared.codec != nullptr && (declared.required || Below(rarity) == 1)) {
        op.args.push_back(NewArgument(declared, depth));
      }
    }
    if (!op.outputs.empty() && depth == 0) last_output_ = op.outputs[0];
    return op;
  }

  std::string_view bytes_;
  bool wild_ = false;
  size_t rank_ = 0, dtype_ = 0;
  int64_t sizes_[3] = {};
  int names_ = 0;
  std::string last_output_;
};

// With DOPPIO_FUZZ_SHOW set, each case is printed before it runs, to explain a finding.
void Show(const Generator& generator) {
  for (const OpSpec& op : generator.net.ops) {
    std::string line =
        Text(Join(op.outputs), " = ", op.type, "(", Join(op.inputs), ") ", op.engine);
    for (const Argument& arg : op.args) {
      line +=
          Text(" ", arg.name, "={i ", arg.i, " f ", arg.f, " s ", arg.s, " ints ", arg.ints, "}");
    }
    std::fprintf(stderr, "%s\n", line.c_str());
  }
  for (const auto& [name, tensor] : generator.tensors) {
    std::fprintf(stderr, "  %s\n", Text(name, ": ", tensor.type()).c_str());
  }
}

}  // namespace

bool RunGeneratedNet(std::string_view bytes, std::string_view type) try {
  static const WorkspaceOptions options{
      .pool = std::make_shared<ThreadPool>(1), .seed = 1, .root_folder = ScratchFolder()};
  static const bool show = std::getenv("DOPPIO_FUZZ_SHOW") != nullptr;
  Generator generator(bytes);
  generator.Generate(type);
  if (show) Show(generator);
  Model model{generator.net, {}};
  TensorMap inputs;
  for (const auto& [name, tensor] : generator.tensors) {
    if (name != "b0" && generator.Below(2) == 1) {
      model.weights[name] = tensor;
    } else {
      inputs[name] = tensor;
    }
  }
  const Predictor predictor(std::move(model), {.workspace = options});
  // Loops that never end are valid nets.
  const auto limit =
      std::chrono::milliseconds((predictor.net().traits() & kNestedNets) != 0 ? 2 : 500);
  for (int run = 0; run < 2; ++run) {
    for (const auto& [name, output] :
         predictor.Run(inputs, {.deadline = std::chrono::steady_clock::now() + limit})) {
      output.Clone();
    }
  }
  return true;
} catch (const Error&) {
  return false;
}

}  // namespace doppio::fuzz
