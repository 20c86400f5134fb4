#include "interop/onnx/import/builder.h"

#include <algorithm>
#include <numeric>
#include <unordered_set>

#include "core/backend/unique_names.h"
#include "doppio/rewrite.h"
#include "doppio/thread_pool.h"

namespace doppio::onnx_import {
namespace {

// Turns steps into operators with named blobs, without those that nothing needs.
class Writer {
 public:
  void Reserve(Operand* x, const std::string& name) { x->blob = names_.Take(name); }

  static void DropUnneeded(Steps& steps) {
    for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
      const auto is_wanted = [](const Operand* x) { return x->needed && !x->value.defined(); };
      if (std::ranges::none_of((*step)->outputs, is_wanted)) {
        *step = nullptr;
        continue;
      }
      for (auto& [name, nested] : (*step)->nets) DropUnneeded(nested);
      for (Operand* input : (*step)->inputs) input->needed = true;
    }
    std::erase(steps, nullptr);
  }

  NetSpec Write(const Steps& steps) {
    NetSpec net;
    for (Step* step : steps) {
      OpSpec op = std::move(step->spec);
      for (Operand* input : step->inputs) op.inputs.push_back(BlobOf(input));
      for (Operand* output : step->outputs) {
        // Nested nets leave out the outputs that nothing needs.
        if (step->nets.empty() || output->needed) op.outputs.push_back(BlobOf(output));
      }
      for (const auto& [name, nested] : step->nets) op.SetArg(Argument::Net(name, Write(nested)));
      net.ops.push_back(std::move(op));
    }
    return net;
  }

  BlobMap weights;

 private:
  const std::string& BlobOf(Operand* x) {
    if (x->blob.empty()) Reserve(x, x->name);
    if (x->value.defined()) weights[x->blob] = x->value;
    return x->blob;
  }

  UniqueNames names_;
};

}  // namespace

const Step* MadeBy(const Operand* x, std::string_view type) {
  const Step* const step = x->producer;
  return step != nullptr && step->spec.type == type && step->outputs[0] == x ? step : nullptr;
}

Numbers Sequence(int64_t first, int64_t last) {
  Numbers numbers(static_cast<size_t>(std::max<int64_t>(last - first, 0)));
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

void Builder::SetOrigin(std::string stem, std::string name) {
  stem_ = std::move(stem);
  name_ = std::move(name);
}

Operand* Builder::NewOperand() { return &operands_.emplace_back(Operand{.name = stem_ + "/part"}); }

Operand* Builder::Input(std::string name, DType dtype, int rank) {
  return &operands_.emplace_back(Operand{.name = std::move(name),
                                         .dtype = dtype,
                                         .rank = rank,
                                         .length = rank == 0 ? 1 : kUnknown,
                                         .named = true});
}

Operand* Builder::Constant(Tensor tensor) {
  Operand* const x = NewOperand();
  x->dtype = tensor.dtype();
  x->rank = tensor.rank();
  x->length = tensor.rank() <= 1 ? tensor.size() : kUnknown;
  x->quantization = tensor.quantization();
  x->value = std::move(tensor);
  x->constant = true;
  return x;
}

Operand* Builder::Ints(const Numbers& values) {
  return Constant(Tensor::From<int64_t>(values, {std::ssize(values)}));
}

Operand* Builder::Number(double value, DType dtype) {
  if (dtype == DType::kFloat) return Constant(Tensor::From<float>({static_cast<float>(value)}, {}));
  Operand* const number = Cast(Constant(Tensor::From<double>({value}, {})), dtype);
  Evaluate(number);
  return number;
}

Operands Builder::Emit(const char* type, Operands inputs, Arguments args, size_t output_count) {
  const Schema* const schema = FindSchema(type);
  if (schema == nullptr) FailAs(ErrorKind::kUnsupported, "this build lacks the operator ", type);
  DOPPIO_CHECK(!inputs.empty() && std::ranges::count(inputs, nullptr) == 0, "an input is missing");
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!schema->InputPort(i).types.Contains({inputs[i]->dtype, {}, inputs[i]->quantization})) {
      FailAs(ErrorKind::kUnsupported, "the type ", inputs[i]->dtype, " is not supported");
    }
  }
  Step& step =
      all_steps_.emplace_back(Step{.spec = {.type = type, .args = std::move(args), .name = name_},
                                   .inputs = std::move(inputs),
                                   .outputs = {},
                                   .position = all_steps_.size()});
  steps_->push_back(&step);
  const bool constant = std::ranges::all_of(step.inputs, &Operand::constant);
  for (size_t i = 0; i < output_count; ++i) {
    Operand* const y = step.outputs.emplace_back(NewOperand());
    y->dtype = step.inputs[0]->dtype;
    y->rank = step.inputs[0]->rank;
    y->quantization = step.inputs[0]->quantization;
    y->producer = &step;
    y->constant = constant;
  }
  return step.outputs;
}

Operand* Builder::Emit(const char* type, Operands inputs, Arguments args) {
  return Emit(type, std::move(inputs), std::move(args), 1)[0];
}

Operand* Builder::Reshaped(const char* type, Operands inputs, int rank, Arguments args) {
  Operand* const y = Emit(type, std::move(inputs), std::move(args));
  y->rank = rank;
  return y;
}

Operand* Builder::Map(const char* type, const Operands& inputs, Arguments args) {
  Operand* const y = Emit(type, inputs, std::move(args));
  for (const Operand* x : inputs) {
    y->rank = x->rank == kUnknown || y->rank == kUnknown ? kUnknown : std::max(x->rank, y->rank);
  }
  if (y->rank != 0 && y->rank != 1) return y;
  y->length = 1;
  for (const Operand* x : inputs) {
    if (x->rank == 1 && x->length != 1 && (y->length == 1 || y->length == kUnknown)) {
      y->length = x->length;
    }
  }
  return y;
}

Operand* Builder::Compare(const char* type, Operand* a, Operand* b) {
  Operand* const y = Map(type, {a, b});
  y->dtype = DType::kBool;
  return y;
}

Operand* Builder::Cast(Operand* x, DType dtype) {
  if (x->dtype == dtype) return x;
  Operand* const y = Map("Cast", {x}, {Argument::Int("to", static_cast<int64_t>(dtype))});
  y->dtype = dtype;
  return y;
}

Operand* Builder::Dims(Operand* x, const Numbers& axes) {
  if (axes.empty()) return Ints({});
  Operand* const y = Reshaped("Shape", {x}, 1, {Argument::Ints("axes", axes)});
  y->dtype = DType::kInt64;
  y->quantization = {};
  y->length = std::ssize(axes);
  return y;
}

Operand* Builder::Join(const Operands& vectors) {
  Operand* const y = Reshaped("Concat", vectors, 1, {Argument::Int("axis", 0)});
  y->length = 0;
  for (Operand* x : vectors) {
    const int64_t length = LengthOf(x);
    y->length =
        length == kUnknown || y->length == kUnknown ? kUnknown : CheckedAdd(y->length, length);
  }
  return y;
}

Operand* Builder::Transpose(Operand* x, Numbers axes) {
  const int rank = RankPlus(0, std::ssize(axes));
  if (axes == Sequence(0, rank)) return x;
  const auto channels = std::ranges::find(axes, x->quantization.axis()) - axes.begin();
  Operand* const y = Reshaped("Transpose", {x}, rank, {Argument::Ints("axes", std::move(axes))});
  if (x->quantization.per_channel()) {
    y->quantization = x->quantization.WithAxis(static_cast<int>(channels));
  }
  return y;
}

int64_t Builder::LengthOf(Operand* x) {
  if (x->rank == 0) return 1;
  // Only shapes are worth computing for this.
  if (x->length == kUnknown && x->constant && x->dtype == DType::kInt64 && x->rank <= 1)
    Evaluate(x);
  return x->length;
}

const Tensor& Builder::Evaluate(Operand* x) {
  if (x->value.defined()) return x->value;
  DOPPIO_CHECK(x->constant, Quoted(x->name), " is not constant");
  const auto name_of = [](const Operand* operand) {
    if (operand->producer == nullptr) return Text(reinterpret_cast<uintptr_t>(operand));
    const Operands& siblings = operand->producer->outputs;
    return Text(operand->producer->position, ':',
                std::ranges::find(siblings, operand) - siblings.begin());
  };
  Steps steps = {x->producer};
  std::unordered_set<const Step*> seen = {x->producer};
  BlobMap known;
  for (size_t i = 0; i < steps.size(); ++i) {
    for (const Operand* input : steps[i]->inputs) {
      if (!input->value.defined()) {
        if (seen.insert(input->producer).second) steps.push_back(input->producer);
      } else {
        known[name_of(input)] = input->value;
      }
    }
  }
  std::ranges::sort(steps, {}, &Step::position);
  NetSpec net;
  std::vector<std::string> made;
  for (const Step* step : steps) {
    OpSpec& op = net.ops.emplace_back(step->spec);
    for (const Operand* input : step->inputs) op.inputs.push_back(name_of(input));
    for (const Operand* output : step->outputs)
      made.push_back(op.outputs.emplace_back(name_of(output)));
  }
  Graph graph(std::move(net), {made, std::move(known)});
  ThreadPool no_workers(1);
  FoldConstants(graph, no_workers);
  // Every result is kept, so that no step is computed twice.
  const std::vector<Node*> left = graph.Nodes();
  DOPPIO_CHECK(left.empty(), "cannot compute the constant ", Quoted(x->name));
  BlobMap results;
  for (const Value* value : graph.Values()) {
    for (const std::string& name : value->fetched_as) results[name] = *value->constant;
  }
  for (const Step* step : steps) {
    for (Operand* output : step->outputs) {
      output->value = results.at(name_of(output)).tensor();
      output->rank = output->value.rank();
      if (output->rank <= 1) output->length = output->value.size();
    }
  }
  return x->value;
}

Model Builder::Finish(const Operands& inputs,
                      const std::vector<std::pair<std::string, Operand*>>& outputs) {
  Writer writer;
  NetSpec header;
  for (Operand* input : inputs) {
    writer.Reserve(input, input->name);
    header.external_inputs.push_back(input->blob);
  }
  std::unordered_set<std::string> seen;
  for (auto [name, result] : outputs) {
    if (!seen.insert(name).second) continue;
    if (result->blob != name) {
      SetOrigin(name, "");
      if (!result->blob.empty() || result->value.defined()) result = Emit("Copy", {result});
      writer.Reserve(result, name);
      DOPPIO_CHECK(result->blob == name, "the output ", Quoted(name), " has an input's name");
    }
    result->needed = true;
    header.external_outputs.push_back(name);
  }
  Writer::DropUnneeded(top_);
  header.ops = writer.Write(top_).ops;
  return {std::move(header), std::move(writer.weights)};
}

}  // namespace doppio::onnx_import
