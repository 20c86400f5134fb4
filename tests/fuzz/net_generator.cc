#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <limits>
#include <map>

#include "doppio/detail/random_tensor.h"
#include "doppio/doppio.h"
#include "doppio/schema.h"
#include "tests/fuzz/targets.h"

// Nets built from the registry's declarations alone, so that a new operator is covered unasked.
// Shapes follow those that a port's description gives, or reuse the operator's earlier sizes. Each
// operator is drawn again until one runs, and the next is fitted to its result, so that kernels and
// rewrite rules are reached. One net in four has extreme choices among the plain ones.

namespace doppio::fuzz {
namespace {

using Count = PortSchema::Count;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr int kAttempts = 24;
constexpr int64_t kMostElements = 12000;
// For empty tensors, which must take neither time nor memory whatever their other dimensions.
constexpr int64_t kHuge = (int64_t{1} << 31) + 2;

// Loops that never end are valid nets.
RunOptions Deadline(uint32_t traits) {
  return {.deadline = std::chrono::steady_clock::now() +
                      std::chrono::milliseconds((traits & kNestedNets) != 0 ? 2 : 500)};
}

// With DOPPIO_FUZZ_SHOW set, each operator is printed before it runs, to explain a finding.
void Show(const OpSpec& op, const Workspace& workspace) {
  static const bool show = std::getenv("DOPPIO_FUZZ_SHOW") != nullptr;
  if (!show) return;
  std::string text = Text(Join(op.outputs), " = ", op.type, " ", op.engine);
  for (const Argument& arg : op.args) {
    text += Text(" ", arg.name, "={i ", arg.i, " f ", arg.f, " s ", arg.s, " ints ", arg.ints, "}");
  }
  for (const std::string& name : op.inputs) {
    text += Text("\n  ", name, ": ", workspace.GetBlob(name).Describe());
  }
  std::fprintf(stderr, "%s\n", text.c_str());
}

class Generator {
 public:
  explicit Generator(std::string_view bytes) : bytes_(bytes) {}

  // Adds operators while they can be made to run. The first is `type` or, if that is empty, any.
  void Generate(std::string_view type, const WorkspaceOptions& options) {
    Workspace workspace(options);
    workspace_ = &workspace;
    std::string next = type.empty() ? Leader() : std::string(type);
    wild_ = Below(4) == 3;
    hollow_ = wild_ && Below(2) == 1;
    for (size_t count = Pick<size_t>({1, 2, 3, 4, 7}); count > 0; --count) {
      if (!Append(next) && net.ops.empty()) return;
      next = Follower();
    }
  }

  // When the bytes are used up, they come round again in disguise.
  size_t Below(size_t limit) {
    if (bytes_.empty()) return 0;
    const uint64_t round = used_ / bytes_.size();
    const uint64_t byte = static_cast<uint8_t>(bytes_[used_++ % bytes_.size()]);
    const uint64_t mixed = ((byte << 32) + used_) * 0x9e3779b97f4a7c15;
    return (round == 0 ? byte : ((mixed ^ mixed >> 32) * 0xd6e8feb86659fd93) >> 56) % limit;
  }

  NetSpec net;
  TensorMap tensors;  // The net's inputs.

 private:
  template <class T>
  T Pick(std::initializer_list<T> choices) {
    return choices.begin()[Below(choices.size())];
  }
  bool Wild() { return wild_ && Below(4) == 3; }

  std::string AnyType() {
    static const std::vector<std::string> types = OperatorNames();
    const size_t high = Below(256);
    return types[(high * 256 + Below(256)) % types.size()];
  }

  template <class F>
  std::string TypeWhere(const F& suits) {
    std::string type = AnyType();
    for (int i = 0; i < 100 && !suits(*FindSchema(type)); ++i) type = AnyType();
    return type;
  }

  // Most rewrite rules start from an operator with weights.
  std::string Leader() {
    if (Below(2) == 0) return AnyType();
    return TypeWhere([](const Schema& schema) {
      return std::ranges::any_of(schema.inputs, &PortSchema::packed);
    });
  }

  // Rules join relatives, and the few operators that stand between all layers.
  std::string Follower() {
    const TensorType last =
        results_.empty() ? TensorType{} : workspace_->GetBlob(results_.back()).tensor().type();
    const size_t kind = Below(4);
    if (kind < 2 && last.quantization) {
      return Pick({"Pad", "Clamp", "Dequantize", "Int8Relu", "Int8Sum", "Int8Conv"});
    }
    if (kind < 2 && last.dtype == DType::kFloat) {
      return Pick({"Relu", "Add", "Concat", "Conv", "Conv", "Mul", "Sum", "Clip", "SpatialBN",
                   "Pad", "MaxPool", "FC", "QuantizePerTensor"});
    }
    const std::string& family = FindSchema(net.ops.back().type)->family;
    return TypeWhere([&](const Schema& schema) {
      return !schema.inputs.empty() && schema.inputs[0].types.Contains(last) &&
             (kind == 3 || schema.family == family);
    });
  }

  bool Append(const std::string& type) {
    complaints_.clear();
    for (int attempt = 0; attempt < kAttempts; ++attempt) {
      OpSpec op;
      drawn_.clear();
      creators_.clear();
      try {
        op = Operator(type, 0);
        Show(op, *workspace_);
        workspace_->CreateNet(NetSpec{.name = "trial", .ops = {op}}, true);
        workspace_->RunNet("trial", Deadline(FindSchema(type)->traits));
      } catch (const Cancelled&) {
        return false;  // Further attempts would wait as long.
      } catch (const Error& error) {
        complaints_ += error.what();
        continue;
      }
      net.ops.insert(net.ops.end(), creators_.begin(), creators_.end());
      net.ops.push_back(op);
      tensors.merge(drawn_);
      if (!op.outputs.empty()) results_.push_back(op.outputs[0]);
      return true;
    }
    return false;
  }

  int64_t Size() {
    return Wild() ? static_cast<int64_t>(Below(70)) : sizes_[Pick<int>({0, 0, 1, 2})];
  }

  // A size for a term such as "4*K" or "C / group", whose name keeps it within one operator.
  int64_t NamedSize(std::string_view term) {
    term.remove_prefix(std::min(term.find_first_not_of(' '), term.size()));
    int64_t factor = 1;
    if (!term.empty() && term[0] >= '1' && term[0] <= '9') {
      factor = term[0] - '0';
      term.remove_prefix(std::min<size_t>(2, term.size()));
      if (term.empty()) return factor;
    }
    const auto [found, added] = named_.try_emplace(std::string(term.substr(0, term.find(' '))));
    if (added) found->second = Pick<int64_t>({Size(), Size(), 1, 3, 3});
    return factor * found->second;
  }

  // Follows a list in brackets, such as "[N, C, spatial...]". A shape that exists already
  // gives the names their sizes.
  Shape DescribedShape(std::string_view doc, const Shape& existing = {}) {
    doc = doc.substr((variant_ == 0 ? doc.find('[') : doc.rfind('[')) + 1);
    doc = doc.substr(0, doc.find(']'));
    Shape shape;
    for (size_t at = 0; at < doc.size() && shape.rank() < 6;) {
      const size_t end = std::min(doc.find(',', at), doc.size());
      const std::string_view term = doc.substr(at, end - at);
      at = end + 1;
      for (size_t n = term.ends_with("...") ? std::max<size_t>(rank_, 2) - 2 : 1; n > 0; --n) {
        if (shape.rank() < existing.rank()) {
          named_[std::string(term.substr(term.starts_with(' ') ? 1 : 0))] = existing[shape.rank()];
        }
        shape.Append(NamedSize(term));
      }
    }
    return shape;
  }

  Shape NewShape(const PortSchema& port) {
    if (port.doc.find('[') != std::string_view::npos && Below(8) != 7)
      return DescribedShape(port.doc);
    if ((port.types.bits & ~(types::kIndex | types::kBool).bits) == 0 && Below(4) != 3) {
      return {Pick<int64_t>({Size(), Size(), Size(), 1, static_cast<int64_t>(rank_)})};
    }
    Shape shape;
    if (shapes_.empty()) {
      for (size_t axis = 0; axis < rank_; ++axis) shape.Append(Size());
      return shape;
    }
    const Shape like = shapes_[Below(2) == 0 ? shapes_.size() - 1 : Below(shapes_.size())];
    const auto size_of_like = [&] {
      return like.rank() == 0 ? 1 : like[static_cast<int>(Below(like.dims().size()))];
    };
    const size_t kind = Below(7);
    if (kind >= 5 && shapes_.back().rank() > 0) return {shapes_.back()[0]};  // A bias or weights.
    if (kind == 4) return {sizes_[0], Pick<int64_t>({4, 5})};                // Boxes.
    if (kind == 0) return like;
    if (kind == 1) return {size_of_like()};
    if (kind == 2 && shapes_.size() > 1) return shapes_.back();
    for (size_t n = Pick<size_t>({1, 1, 2, 2, like.dims().size(), 0, Below(5)}); n > 0; --n) {
      shape.Append(
          Pick<int64_t>({size_of_like(), size_of_like(), Size(), 1, 2, 4, 5, like.rank()}));
    }
    return shape;
  }

  int64_t Integer() {
    if (hollow_ && Below(2) == 1) return Pick<int64_t>({INT32_MAX, int64_t{1} << 62, INT64_MAX});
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

  void MakeLengths(int64_t total, std::span<int32_t> lengths) {
    std::ranges::fill(lengths, 0);
    for (total = std::min(total, kMostElements); total > 0; total -= total / 4 + 1) {
      lengths[Below(256) % lengths.size()] += static_cast<int32_t>(total / 4 + 1);
    }
  }

  Quantization NewQuantization(DType dtype) {
    if (Wild()) return Quantization::PerTensor(Pick<float>({1e30f, 1e-30f, 3e38f, 2e-38f}), 3);
    if (dtype == DType::kInt32) return Quantization::PerTensor(scale_ * scale_, 0);  // A bias.
    return Quantization::PerTensor(scale_, Pick({3, 0, 127}));
  }

  Tensor NewTensor(const PortSchema& port) {
    std::vector<TensorType> choices;
    for (const DType dtype :
         {DType::kFloat, DType::kInt32, DType::kInt64, DType::kUint8, DType::kInt8, DType::kHalf,
          DType::kDouble, DType::kBool, DType::kInt16, DType::kUint16, DType::kString}) {
      if (port.types.Contains({dtype})) choices.push_back({dtype});
      if ((port.types.bits & TypeSet::Quantized(dtype).bits) != 0) {
        choices.push_back({dtype, {}, NewQuantization(dtype)});
      }
    }
    TensorType type = choices.empty()
                          ? TensorType{DType::kFloat}
                          : choices[(Below(3) == 2 ? Below(256) : dtype_) % choices.size()];
    const Shape wanted = NewShape(port);
    const bool empty = std::ranges::count(wanted, 0) > 0;
    for (const int64_t size : wanted) {
      type.shape.Append(empty || type.size() * size <= kMostElements ? size : 1);
    }
    const auto rank = static_cast<size_t>(type.rank());
    if (rank > 1 && Wild()) {
      type.shape[static_cast<int>(Below(rank))] = kHuge;
      type.shape[static_cast<int>(Below(rank))] = 0;
    }
    if (type.quantization && rank > 0 && type.size() > 0 && Below(shapes_.empty() ? 12 : 5) == 4) {
      const auto axis = static_cast<int>(Below(rank));
      const auto channels = static_cast<size_t>(type.shape[axis]);
      type.quantization = Quantization::PerChannel(std::vector<float>(channels, 0.25f),
                                                   std::vector<int32_t>(channels, 1), axis);
    }
    if (type.dtype == DType::kString) return Tensor(type);
    const bool index = type.dtype == DType::kInt32 || type.dtype == DType::kInt64;
    const double low = index ? Pick<double>({1, 0, 0, 0, -1}) : Pick<double>({0.1, 0, -2});
    Tensor tensor = RandomTensor(
        type, low, index ? Pick<double>({1, std::max(low, 0.0), 3}) : Pick<double>({1, 9, 255}),
        Below(256));
    if (type.dtype == DType::kInt32 && !shapes_.empty() && shapes_.back().rank() > 0 &&
        tensor.size() > 0 && Below(2) == 1) {
      MakeLengths(shapes_.back()[0], tensor.mutable_values<int32_t>());
    }
    if (wild_ && tensor.size() > 0 && Below(2) == 1) {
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
      const size_t choice = Below(4) == 3 ? Below(256) : variant_;
      return Argument::String(name, declared.choices[choice % declared.choices.size()]);
    }
    if (kind == "net") {
      NetSpec nested;
      if (depth < 2) nested.ops.push_back(Operator(AnyType(), depth + 1));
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
    return Pick<size_t>({0, 1, 2, 3, 1, 4}) + (port.count == Count::kOneOrMore ? 1 : 0);
  }

  // An earlier result, mostly for the first input, or else a new tensor.
  std::string Input(const PortSchema& port, bool first) {
    std::string name;
    if (!results_.empty() && (first ? Below(8) != 7 : Below(5) == 4)) {
      name = first ? results_.back() : results_[Below(results_.size())];
    } else {
      name = Text("b", names_++);
      workspace_->Feed(name, drawn_[name] = NewTensor(port));
    }
    const Shape& shape = shapes_.emplace_back(workspace_->GetBlob(name).tensor().shape());
    if (first) {
      rank_ = std::min<size_t>(shape.dims().size(), 6);
      if (port.doc.find('[') != std::string_view::npos) DescribedShape(port.doc, shape);
      if (shape.rank() > 0) named_.try_emplace("C", shape.back());
    }
    return name;
  }

  // Runs one of the family's operators that create something, such as a counter.
  std::string NewObject(const std::string& family) {
    static const std::vector<const Schema*> schemas = AllSchemas();
    std::vector<std::string> types;
    for (const Schema* schema : schemas) {
      if (schema->family == family && schema->name.starts_with("Create")) {
        types.push_back(schema->name);
      }
    }
    DOPPIO_CHECK(!types.empty(), "nothing creates an object");
    creators_.push_back({types[Below(types.size())], {}, {Text("b", names_++)}});
    workspace_->RunOperatorOnce(creators_.back());
    return creators_.back().outputs[0];
  }

  OpSpec Operator(const std::string& type, int depth) {
    const Schema& schema = *FindSchema(type);
    OpSpec op{type};
    shapes_.clear();
    named_.clear();
    rank_ = Pick<size_t>({2, 4, 1, 2, 4, 4, 3, 0, 5});
    for (int64_t& size : sizes_) size = Pick<int64_t>({2, 1, 3, 4, 5, 8, 12, 17, 33, 67, 7, 0});
    scale_ = Pick<float>({0.1f, 1, 0.003f});
    for (const PortSchema& port : schema.inputs) {
      if (port.doc.find("...") != std::string_view::npos && Below(2) == 0) rank_ = 4;
    }
    if (Below(3) == 2) sizes_[1] = sizes_[2] = sizes_[0];
    if (hollow_) sizes_[Below(3)] = 0;
    variant_ = Below(2);
    dtype_ = Below(3) == 2 ? Below(256) : 0;
    if (Below(4) == 3) op.engine = "DNNLOWP";
    for (const PortSchema& port : schema.inputs) {
      for (size_t n = Repeats(port); n > 0; --n) {
        const bool object = port.types.bits == types::kObject.bits && !Wild();
        op.inputs.push_back(object ? NewObject(schema.family) : Input(port, shapes_.empty()));
      }
    }
    for (const PortSchema& port : schema.outputs) {
      for (size_t n = Repeats(port); n > 0; --n) op.outputs.push_back(Text("b", names_++));
    }
    if (!op.inputs.empty() && !op.outputs.empty() && Below(8) == 7) op.outputs[0] = op.inputs[0];
    const size_t rarity = 2 + schema.args.size() / Pick<size_t>({2, 4, 1});
    for (const ArgSchema& declared : schema.args) {
      const bool wanted = complaints_.find(Text(": ", declared.name, " ")) != std::string::npos ||
                          (variant_ != 0 && !declared.choices.empty());
      if (declared.codec != nullptr &&
          (declared.required || (wanted && Below(4) != 0) || Below(rarity) == 1)) {
        op.args.push_back(NewArgument(declared, depth));
      }
    }
    return op;
  }

  std::string_view bytes_;
  size_t used_ = 0;
  Workspace* workspace_ = nullptr;
  bool wild_ = false;
  bool hollow_ = false;  // Empty tensors meet huge arguments, which no shape then bounds.
  int names_ = 0;
  std::vector<std::string> results_;
  // Of the operator that is being drawn.
  size_t rank_ = 0, dtype_ = 0;
  size_t variant_ = 0;  // Which of two described shapes to follow, and the choice that matches it.
  int64_t sizes_[3] = {};
  float scale_ = 1;
  std::string complaints_;  // The errors of the attempts so far, which name missing arguments.
  TensorMap drawn_;
  std::vector<OpSpec> creators_;
  std::vector<Shape> shapes_;
  std::map<std::string, int64_t> named_;
};

// Rewrites the net, with some inputs as weights, and runs it also on another batch size.
void Serve(Generator& generator, const WorkspaceOptions& options) {
  Model model{generator.net, {}};
  TensorMap inputs;
  for (const auto& [name, tensor] : generator.tensors) {
    const std::vector<std::string>& first = generator.net.ops[0].inputs;
    if ((first.empty() || name != first[0]) && generator.Below(4) != 3) {
      model.weights[name] = tensor;
    } else {
      inputs[name] = tensor;
    }
  }
  const Predictor predictor(std::move(model), {.workspace = options});
  for (int run = 0; run < 3; ++run) {
    for (auto& [name, tensor] : inputs) {
      TensorType type = tensor.type();
      if (run < 2 || type.rank() == 0 || type.dtype == DType::kString) continue;
      type.shape[0] = static_cast<int64_t>(generator.Below(6));
      tensor = RandomTensor(type, 0, 1);
    }
    for (const auto& [name, output] : predictor.Run(inputs, Deadline(predictor.net().traits()))) {
      output.Clone();
    }
  }
}

}  // namespace

bool RunGeneratedNet(std::string_view bytes, std::string_view type) {
  static const std::shared_ptr<ThreadPool> pools[] = {std::make_shared<ThreadPool>(1),
                                                      std::make_shared<ThreadPool>(3)};
  LimitMemory();
  Generator generator(bytes);
  const WorkspaceOptions options{
      .pool = pools[generator.Below(8) / 7], .seed = 1, .root_folder = ScratchFolder()};
  ChooseSimdTarget(generator.Below(256));
  Accepts([&] {
    generator.Generate(type, options);
    if (!generator.net.ops.empty()) Serve(generator, options);
  });
  return !generator.net.ops.empty();
}

}  // namespace doppio::fuzz
