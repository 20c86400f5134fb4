#include "core/signature/infer_signature.h"

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "core/signature/layer_rules.h"
#include "doppio/thread_pool.h"
#include "doppio/traits.h"

// The first sweep derives only what holds for every request that the net accepts, so a conflict in
// it is the model's fault. Later sweeps fill in the usual form of inputs that could take several,
// such as a matrix for FC, and refuse nothing.

namespace doppio {
namespace signature {
namespace {

// The dtypes that a set allows, the most usual first, if they are of one kind. The inputs of an
// operator that takes any number have no dtype of their own.
std::vector<DType> DtypesOf(TypeSet allowed) {
  for (const TypeSet kind : {types::kFloating, types::kInteger, types::kBool, types::kString}) {
    if ((allowed.bits & ~kind.bits) != 0) continue;
    std::vector<DType> dtypes;
    for (const DType dtype :
         {DType::kFloat, DType::kDouble, DType::kHalf, DType::kInt64, DType::kInt32, DType::kUint8,
          DType::kInt8, DType::kInt16, DType::kUint16, DType::kBool, DType::kString}) {
      if (allowed.Contains({dtype})) dtypes.push_back(dtype);
    }
    return dtypes;
  }
  return {};
}

bool IsWeight(const Value* value) {
  const Tensor* const tensor = value->tensor();
  return tensor != nullptr && tensor->size() > 1 &&
         (types::kFloating | types::kQuantized).Contains(tensor->type());
}

class Inference {
 public:
  Inference(const Graph& graph, std::span<const TensorSpec> stated) : graph_(graph), types_(graph) {
    for (const TensorSpec& spec : stated) {
      TensorSpec& merged = stated_[spec.name];
      if (spec.example) merged.example = spec.example;
      if (spec.shape) merged.shape = spec.shape;
      if (spec.dtype == DType::kUndefined) continue;
      merged.dtype = spec.dtype;
      merged.other_dtypes = spec.other_dtypes;
      merged.quantized = spec.quantized;
    }
    FindLiveNodes();
  }

  Signature Run() {
    for (const Value* value : graph_.Values()) {
      if (value->entry()) StartEntry(value);
    }
    for (const Node* node : nodes_) {
      DemandOfLookup(*node, types_);
      DemandOfConcat(*node, nullptr, types_);
      DemandOfConvolution(*node);
      if (!Forward(*node)) CheckWeights(*node);
    }
    ++types_.sweep;
    for (const Value* value : graph_.Values()) {
      if (value->entry()) UseExample(value);
    }
    // Each round resolves one more level of Concats that mix inputs with computed values.
    for (int round = 0; round < 3; ++round, ++types_.sweep) {
      for (auto node = nodes_.rbegin(); node != nodes_.rend(); ++node) Backward(**node);
      bool changed = false;
      for (const Node* node : nodes_) {
        if (std::ranges::none_of(node->inputs, [&](const Value* input) {
              return types_[input].changed == types_.sweep;
            })) {
          continue;
        }
        changed = true;
        DemandOfConcat(*node, nullptr, types_);
        Forward(*node);
      }
      if (!changed) break;
    }
    return Result();
  }

 private:
  // Lists the nodes that a run needs, and narrows their inputs to the types that they declare.
  void FindLiveNodes() {
    std::vector<bool> needed(graph_.Values().size());
    const std::vector<Node*> all = graph_.Nodes();
    for (auto it = all.rbegin(); it != all.rend(); ++it) {
      const Node& node = **it;
      const auto is_needed = [&](const Value* value) {
        return value->fetched() || needed[value->id];
      };
      if ((node.traits & kSideEffects) == 0 && std::ranges::none_of(node.outputs, is_needed)) {
        continue;
      }
      for (const Value* input : node.inputs) needed[input->id] = true;
      if (node.schema == nullptr) continue;
      nodes_.push_back(&node);
      for (size_t i = 0; i < node.inputs.size() - node.unlisted_inputs; ++i) {
        uint32_t& allowed = types_[node.inputs[i]].allowed.bits;
        allowed &= node.schema->InputPort(i).types.bits;
        if (i == 0 && PassesValuesOn(node)) allowed &= types_[node.outputs[0]].allowed.bits;
      }
    }
    std::ranges::reverse(nodes_);
  }

  void StartEntry(const Value* value) {
    PartialType& type = types_[value];
    const TensorSpec& spec = stated_[value->name];
    const std::vector<DType> dtypes = DtypesOf(type.allowed);
    type.shape = spec.shape;
    for (int axis = 0; type.shape && axis < type.shape->rank(); ++axis) {
      (*type.shape)[axis] = std::max((*type.shape)[axis], kFreeDim);
    }
    if (spec.dtype != DType::kUndefined) {
      type.dtype = spec.dtype;
      type.assumed = !spec.other_dtypes.empty();
    } else if (!dtypes.empty()) {
      type.dtype = dtypes[0];
      type.assumed = dtypes.size() > 1;
    }
    const bool only_quantized = (type.allowed.bits & ~types::kQuantized.bits) == 0;
    if (spec.quantized || (only_quantized && type.allowed.bits != 0)) {
      if (type.dtype == DType::kUndefined) type.dtype = DType::kUint8;
      type.quantization = Quantization::PerTensor(1, 0);
      type.assumed = true;  // The scale is.
    }
  }

  // An example's first dimension is taken to be the size of its batch.
  void UseExample(const Value* value) {
    const TensorSpec& spec = stated_[value->name];
    if (!spec.example || spec.shape) return;
    Shape shape = *spec.example;
    if (shape.rank() > 0) shape[0] = kFreeDim;
    types_.Refine(value, shape);
  }

  // Gives a value the dtype that a reader works with, unless its writer has given it one.
  void Assume(const Value* value, DType dtype) {
    PartialType& type = types_[value];
    if (type.dtype != DType::kUndefined || dtype == DType::kUndefined) return;
    type.dtype = dtype;
    type.assumed = true;
    type.changed = types_.sweep;
  }

  // The node's inputs, with those of unknown dtype as their declarations suggest.
  std::vector<PartialType> InputsOf(const Node& node) {
    std::vector<PartialType> inputs = types_.OfInputs(node);
    for (PartialType& input : inputs) {
      if (input.dtype != DType::kUndefined) continue;
      const std::vector<DType> dtypes = DtypesOf(input.allowed);
      if (!dtypes.empty()) input.dtype = dtypes[0];
      input.assumed = dtypes.size() != 1;
    }
    return inputs;
  }

  void DemandOfConvolution(const Node& node) {
    const std::optional<Shape> shape = ConvolutionInput(node);
    if (!shape) return;
    std::vector<PartialType> inputs = InputsOf(node);
    if (!inputs[0].shape) {
      inputs[0].shape = shape;
      if (prober_.Outputs(node, inputs).empty()) return;
    }
    types_.Demand(node.inputs[0], *shape);
  }

  // Returns false if the operator refuses the trials.
  bool Forward(const Node& node) {
    std::vector<PartialType> inputs = InputsOf(node);
    const std::optional<FullyConnected> fc = AsFullyConnected(node);
    if (fc) {
      const std::optional<Shape> x = inputs[0].shape;
      if (x && x->rank() <= fc->axis) return false;
      if (x && !CanFlattenTo(x->Slice(fc->axis, x->rank()), fc->depth)) return false;
      inputs[0].shape = x ? x->Slice(0, fc->axis) : FreeShape(fc->axis);
      inputs[0].shape->Append(fc->depth);
    }
    // A pointwise operator's dtype does not depend on the shape.
    const bool only_dtype =
        (node.traits & kPointwise) != 0 && inputs.size() == 1 && !inputs[0].shape;
    if (only_dtype) inputs[0].shape = Shape{1};
    if (!Prober::CanProbe(node, inputs)) return true;
    const std::vector<PartialType> outputs = prober_.Outputs(node, inputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const PartialType& got = outputs[i];
      PartialType& output = types_[node.outputs[i]];
      if (got.shape && !only_dtype) types_.Refine(node.outputs[i], *got.shape);
      bool unknown = false, assumed = false;
      for (const PartialType& input : inputs) {
        unknown |= input.dtype == DType::kUndefined && got.dtype == DType::kFloat;
        assumed |= input.assumed && input.dtype == got.dtype;
      }
      if (unknown || output.dtype != DType::kUndefined) continue;
      output.dtype = got.dtype;
      output.quantization = got.quantization;
      output.assumed = assumed;
      output.changed = types_.sweep;
    }
    return !outputs.empty() || only_dtype;
  }

  static bool CanFlattenTo(const Shape& shape, int64_t size) {
    bool free = false;
    for (const int64_t dim : shape) {
      free |= dim < 0;
      if (dim == 0 || (dim > 0 && size % dim != 0)) return false;
      if (dim > 0) size /= dim;
    }
    return free || size == 1;
  }

  void CheckWeights(const Node& node) {
    if (std::ranges::none_of(node.inputs, IsWeight)) return;
    std::vector<PartialType> inputs = InputsOf(node);
    if (const auto fc = AsFullyConnected(node); fc && !inputs[0].shape) {
      inputs[0].shape = FreeShape(fc->axis + 1);
    }
    const auto is_uncertain = [](const PartialType& input) {
      return input.assumed && !types::kIndex.Contains({input.dtype});
    };
    if (std::ranges::any_of(inputs, is_uncertain) || !Prober::CanProbe(node, inputs)) return;
    for (size_t i = 0; i < inputs.size(); ++i) {
      // A pass may yet convert a weight of another dtype. If none does, packing refuses it.
      const Tensor* const weight = node.inputs[i]->tensor();
      const PortSchema& port = node.schema->InputPort(i);
      if (weight != nullptr && port.packed && !port.types.Contains(weight->type())) return;
    }
    if (const std::optional<std::string> refusal = prober_.Refusal(node, inputs)) {
      FailAs(ErrorKind::kInvalidModel, *refusal,
             "\n  the weights fit no request; free dimensions are shown with trial sizes");
    }
  }

  void Backward(const Node& node) {
    if (const std::optional<FullyConnected> fc = AsFullyConnected(node)) {
      return DemandOfFullyConnected(node.inputs[0], *fc);
    }
    DemandOfUsualPorts(node, types_);
    if (node.inputs.empty() || node.outputs.empty() || (node.traits & kNestedNets) != 0) return;
    PartialType& output = types_[node.outputs[0]];
    if (output.ids && PassesValuesOn(node)) RestrictIds(types_[node.inputs[0]], *output.ids);
    ShareDtype(node);
    if (!std::exchange(output.demanded, false)) return;
    const std::vector<DType> wanted = DtypesOf(output.allowed);
    const DType dtype =
        output.dtype != DType::kUndefined || wanted.empty() ? output.dtype : wanted[0];
    const Shape shape = *output.shape;
    if (DemandOfConcat(node, &shape, types_)) {
      for (const Value* input : node.inputs) Assume(input, dtype);
    } else if (!DemandSameShape(node, shape, dtype)) {
      DemandMovedAxes(node, shape, dtype);
    }
  }

  // The operands of arithmetic have one dtype, which is float if the result must be. So has the
  // input of an operator that only passes values on.
  void ShareDtype(const Node& node) {
    const bool is_arithmetic = TraitOf<traits::Addition>(&node) ||
                               (TraitOf<traits::Broadcast>(&node) && node.inputs.size() == 2);
    if (!is_arithmetic && !PassesValuesOn(node)) return;
    const auto operands = std::span(node.inputs).first(is_arithmetic ? node.inputs.size() : 1);
    const PartialType& output = types_[node.outputs[0]];
    const bool is_float =
        output.dtype == DType::kFloat || output.allowed.bits == types::kFloat.bits;
    DType dtype = is_float ? DType::kFloat : DType::kUndefined;
    for (const Value* operand : operands) {
      const PartialType& type = types_[operand];
      if (type.dtype != DType::kUndefined && !type.quantization) dtype = type.dtype;
    }
    for (const Value* operand : operands) Assume(operand, dtype);
  }

  void DemandOfFullyConnected(const Value* x, const FullyConnected& fc) {
    Shape shape = types_[x].shape.value_or(FreeShape(fc.axis + 1));
    if (shape.rank() <= fc.axis) return;
    const Shape row = shape.Slice(fc.axis, shape.rank());
    if (std::ranges::count(row, kFreeDim) != 1 || !CanFlattenTo(row, fc.depth)) return;
    const auto axis = static_cast<int>(std::ranges::find(row, kFreeDim) - row.begin());
    shape[fc.axis + axis] = fc.depth / -row.size();
    types_.Demand(x, shape);
  }

  // Tries whether the operator gives `shape` when its inputs of unknown rank have it.
  bool DemandSameShape(const Node& node, const Shape& shape, DType dtype) {
    std::vector<PartialType> inputs = InputsOf(node);
    const bool all_alike = (node.traits & kPointwise) != 0 || TraitOf<traits::Broadcast>(&node) ||
                           TraitOf<traits::Addition>(&node);
    std::vector<size_t> open;
    for (size_t i = 0; i < (all_alike ? inputs.size() : 1); ++i) {
      if (node.inputs[i]->constant || (inputs[i].shape && i > 0)) continue;
      open.push_back(i);
      inputs[i].shape = shape;
      if (inputs[i].dtype == DType::kUndefined) inputs[i].dtype = dtype;
    }
    const std::vector<PartialType> outputs = prober_.Outputs(node, inputs);
    if (outputs.empty() || outputs[0].shape != shape) return false;
    for (const size_t i : open) {
      types_.Demand(node.inputs[i], shape);
      if (!Converts(node, inputs, i, dtype)) Assume(node.inputs[i], inputs[i].dtype);
    }
    return true;
  }

  // Whether the output has `dtype` also for another dtype of input i, as that of Cast has.
  bool Converts(const Node& node, std::vector<PartialType> inputs, size_t i, DType dtype) {
    if (types_[node.inputs[i]].dtype != DType::kUndefined) return false;
    inputs[i].dtype = dtype == DType::kUint8 ? DType::kFloat : DType::kUint8;
    if (!inputs[i].allowed.Contains({inputs[i].dtype})) return false;
    const std::vector<PartialType> outputs = prober_.Outputs(node, inputs);
    return !outputs.empty() && outputs[0].dtype == dtype;
  }

  // Follows the axes that a transposition or a pool passes on, by giving each a size of its own.
  void DemandMovedAxes(const Node& node, const Shape& shape, DType dtype) {
    const Shape distinct = {13, 17, 29, 43, 61};
    if (shape.rank() > distinct.rank() || node.inputs[0]->constant) return;
    std::vector<PartialType> inputs = InputsOf(node);
    inputs[0].shape = distinct.Slice(0, shape.rank());
    if (inputs[0].dtype == DType::kUndefined) inputs[0].dtype = dtype;
    const std::vector<PartialType> outputs = prober_.Outputs(node, inputs);
    if (outputs.empty() || !outputs[0].shape || outputs[0].shape->rank() != shape.rank()) return;
    Shape input = FreeShape(shape.rank());
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const auto from = std::ranges::find(distinct, (*outputs[0].shape)[axis]) - distinct.begin();
      if (from < shape.rank()) input[static_cast<int>(from)] = shape[axis];
    }
    types_.Demand(node.inputs[0], input);
    Assume(node.inputs[0], inputs[0].dtype);
  }

  TensorSpec SpecOf(const Value* value, const std::string& name) {
    const PartialType& type = types_[value];
    return {.name = name,
            .dtype = type.dtype,
            .shape = type.shape,
            .quantized = static_cast<bool>(type.quantization)};
  }

  Signature Result() {
    Signature result;
    for (const Value* value : graph_.Values()) {
      for (const std::string& name : value->fetched_as) {
        result.outputs.push_back(SpecOf(value, name));
      }
      if (!value->entry()) continue;
      const TensorSpec& stated = stated_[value->name];
      TensorSpec& input = result.inputs.emplace_back(SpecOf(value, value->name));
      input.other_dtypes = stated.other_dtypes;
      if (stated.dtype == DType::kUndefined && types_[value].allowed.bits == types::kIndex.bits) {
        input.other_dtypes = {DType::kInt32};
      }
      input.ids = types_[value].ids;
      input.example = stated.example;
    }
    return result;
  }

  const Graph& graph_;
  ThreadPool no_workers_{1};
  Prober prober_{graph_, no_workers_};
  PartialTypes types_;
  std::map<std::string, TensorSpec> stated_;
  std::vector<const Node*> nodes_;
};

}  // namespace
}  // namespace signature

Signature InferSignature(const Graph& graph, std::span<const TensorSpec> stated) {
  return signature::Inference(graph, stated).Run();
}

}  // namespace doppio
