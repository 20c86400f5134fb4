#include "kernels/gemm/bounds.h"

#include <cmath>
#include <optional>

#include "operators/common/node_arg.h"

namespace doppio {
namespace {

std::optional<Bounds> BoundsOf(const Node& node) {
  if (node.type() == "Relu") return Bounds{.low = 0};
  const bool hard_tanh = node.type() == "HardTanh";
  if (!hard_tanh && node.type() != "Clip" && node.type() != "Clamp") return std::nullopt;
  const auto read = [&](const char* name, float otherwise) {
    const auto& bound = ArgOf<std::optional<Scalar>>(node, name);
    return bound ? static_cast<float>(bound->real) : otherwise;
  };
  return Bounds{read(hard_tanh ? "min_val" : "min", Bounds().low),
                read(hard_tanh ? "max_val" : "max", Bounds().high)};
}

}  // namespace

void AbsorbActivation(Graph& graph, Node* node, Bounds& bounds) {
  Node* reader = graph.SoleReader(node->outputs[0]);
  if (bounds != Bounds() || reader == nullptr || reader->inputs.size() != 1) return;
  const std::optional<Bounds> limits = BoundsOf(*reader);
  if (!limits || std::isnan(limits->low) || std::isnan(limits->high)) return;
  bounds = *limits;
  graph.AbsorbReader(node, reader);
}

}  // namespace doppio
