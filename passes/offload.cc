#include <unordered_map>

#include "core/backend/partitioner.h"
#include "core/backend/unique_names.h"
#include "core/graph/builder.h"

namespace doppio {
namespace {

// Takes the nodes out of the graph, as a net in which each value has a name of its own.
class Cut {
 public:
  Cut(Graph& graph, std::span<Node* const> nodes) {
    net.type = graph.header().type;
    net.source = graph.header().source;
    for (Node* node : nodes) {
      OpSpec& op = net.ops.emplace_back(node->spec);
      op.control_inputs.clear();
      for (size_t i = 0; i < op.inputs.size(); ++i) {
        if (!name_of_.contains(node->inputs[i])) {
          inputs.push_back(node->inputs[i]);
          net.external_inputs.push_back(NameOf(node->inputs[i]));
        }
        op.inputs[i] = NameOf(node->inputs[i]);
      }
      for (size_t i = 0; i < op.outputs.size(); ++i) op.outputs[i] = NameOf(node->outputs[i]);
      graph.Erase(node);
    }
    // What is still in use is needed outside.
    for (const Node* node : nodes) {
      for (Value* output : node->outputs) {
        if (!output->used()) continue;
        outputs.push_back(output);
        net.external_outputs.push_back(NameOf(output));
      }
    }
  }

  NetSpec net;
  std::vector<Value*> inputs, outputs;

 private:
  const std::string& NameOf(const Value* value) {
    const auto [entry, is_new] = name_of_.try_emplace(value);
    if (is_new) entry->second = names_.Take(value->name);
    return entry->second;
  }

  UniqueNames names_;
  std::unordered_map<const Value*, std::string> name_of_;
};

}  // namespace

int Offload(Graph& graph, const OffloadOptions& options, ThreadPool& pool, int first_number) {
  const Partitioning partitioning = Partition(graph, options, pool);
  const bool shifts = GetBackend(options.name).ComputesInInt8();
  Reorder(graph, partitioning.order);
  int number = first_number;
  for (const std::vector<Node*>& nodes : partitioning.partitions) {
    Node* const place = nodes.back()->next;
    Cut cut(graph, nodes);
    cut.net.name = Text("partition ", number++);
    OpSpec spec{.type = "Onnxifi", .name = cut.net.name};
    spec.args.push_back(Argument::String("backend", options.name));
    spec.args.push_back(Argument::Strings("input_names", cut.net.external_inputs));
    spec.args.push_back(Argument::Strings("output_names", cut.net.external_outputs));
    spec.args.push_back(Argument::Int("adjust_quantized_offset", shifts ? 128 : 0));
    spec.args.push_back(Argument::Net("net", std::move(cut.net)));
    Node* const node = graph.Insert(place, *nodes[0], std::move(spec), std::move(cut.inputs),
                                    std::move(cut.outputs));
    node->origins[0].type = node->spec.type;
    node->origins[0].name = node->spec.name;
  }
  return number - first_number;
}

}  // namespace doppio
