#include "doppio/graph.h"

#include <algorithm>
#include <unordered_map>

#include "core/graph/graph_data.h"
#include "core/graph/loader.h"

namespace doppio {
namespace {

void CountRead(const Node& node, Value* value, int change) {
  value->reads += change;
  value->reader_ids_xor ^= node.id;
}

// Whether the parts can run as one step, with the values between them hidden.
bool CanFuse(std::span<Node* const> parts) {
  constexpr uint32_t kUnfit = kImpureTraits | kMakesOutputs | kGathersInputs;
  std::unordered_map<const Value*, int> unread;  // For each value between parts, its other reads.
  for (const Node* part : parts) {
    const Schema& schema = *part->schema;
    if (part->erased || (part->traits & kUnfit) != 0 || schema.infer == nullptr ||
        schema.pack != nullptr || !part->parts.empty() || part->unlisted_inputs > 0) {
      return false;
    }
    for (size_t i = 0; i < part->inputs.size(); ++i) {
      const auto inner = unread.find(part->inputs[i]);
      if (inner == unread.end()) continue;
      if (schema.InputPort(i).shape_reads) return false;
      --inner->second;
    }
    if (part == parts.back()) break;
    for (const Value* output : part->outputs) {
      if (output->fetched()) return false;
      unread[output] = output->reads;
    }
  }
  return (parts.back()->traits & kView) == 0 &&
         std::ranges::all_of(unread, [](const auto& entry) { return entry.second == 0; });
}

}  // namespace

void CountReads(const Node& node, int change) {
  for (Value* input : node.inputs) CountRead(node, input, change);
  for (Value* input : node.control_inputs) CountRead(node, input, change);
}

Node* Graph::Data::Add(Node node, Node* place) {
  node.id = static_cast<uint32_t>(nodes.size());
  Node* const added = &nodes.emplace_back(std::move(node));
  Link(added, place);
  return added;
}

void Graph::Data::Link(Node* node, Node* place) {
  node->next = place;
  node->previous = std::exchange(place != nullptr ? place->previous : last, node);
  (node->previous != nullptr ? node->previous->next : first) = node;
  ++revision;
}

void Graph::Data::Unlink(Node* node) {
  (node->previous != nullptr ? node->previous->next : first) = node->next;
  (node->next != nullptr ? node->next->previous : last) = node->previous;
  ++revision;
}

Graph::Graph(NetSpec header) : data_(std::make_unique<Data>()) {
  data_->header = std::move(header);
}
Graph::Graph(Graph&&) noexcept = default;
Graph& Graph::operator=(Graph&&) noexcept = default;
Graph::~Graph() = default;

const NetSpec& Graph::header() const { return data_->header; }
size_t Graph::node_id_limit() const { return data_->nodes.size(); }
uint64_t Graph::revision() const { return data_->revision; }

std::vector<Node*> Graph::Nodes() const {
  std::vector<Node*> nodes;
  nodes.reserve(data_->nodes.size());
  for (Node* node = data_->first; node != nullptr; node = node->next) nodes.push_back(node);
  return nodes;
}

std::vector<Value*> Graph::Values() const {
  std::vector<Value*> values;
  values.reserve(data_->values.size());
  for (Value& value : data_->values) values.push_back(&value);
  return values;
}

std::string Graph::Describe(const Node& node) const {
  return doppio::Describe(data_->header, node.origins);
}

Node* Graph::SoleReader(const Value* value) const {
  if (value->reads != 1 || value->fetched()) return nullptr;
  Node* const reader = &data_->nodes[value->reader_ids_xor];
  const auto& control = reader->control_inputs;
  return std::ranges::find(control, value) == control.end() ? reader : nullptr;
}

Value* Graph::AddValue(std::string name) {
  Value& value = data_->values.emplace_back();
  value.name = std::move(name);
  value.id = static_cast<uint32_t>(data_->values.size() - 1);
  return &value;
}

Value* Graph::AddConstant(std::string name, Blob value) {
  Value* const constant = AddValue(std::move(name));
  constant->constant = value.is_tensor() ? Blob(value.tensor().Owned()) : std::move(value);
  return constant;
}

Node* Graph::Insert(Node* place, const Node& origin, OpSpec spec, std::vector<Value*> inputs,
                    std::vector<Value*> outputs) {
  Node made;
  made.spec = std::move(spec);
  made.spec.inputs.clear();
  made.spec.outputs.clear();
  for (const Value* input : inputs) made.spec.inputs.push_back(input->name);
  for (const Value* output : outputs) made.spec.outputs.push_back(output->name);
  if (!origin.origins.empty()) made.origins.emplace_back(origin.origins[0]).translator = nullptr;
  LoadInsertedNode(made);
  made.inputs = std::move(inputs);
  made.outputs = std::move(outputs);
  Node* const node = data_->Add(std::move(made), place);
  CountReads(*node, 1);
  for (Value* output : node->outputs) output->producer = node;
  return node;
}

void Graph::SetInputs(Node* node, std::vector<Value*> inputs) {
  CountReads(*node, -1);
  node->inputs = std::move(inputs);
  CountReads(*node, 1);
  ++data_->revision;
}

void Graph::SetInput(Node* node, size_t i, Value* input) {
  CountRead(*node, std::exchange(node->inputs[i], input), -1);
  CountRead(*node, input, 1);
  ++data_->revision;
}

void Graph::SetOutput(Node* node, size_t i, Value* output) {
  node->outputs[i] = output;
  output->producer = node;
  ++data_->revision;
}

void Graph::Erase(Node* node) {
  if (std::exchange(node->erased, true)) return;
  CountReads(*node, -1);
  data_->Unlink(node);
}

void Graph::TakeOver(Node* node, Node* other) {
  for (const Origin& origin : other->origins) {
    if (node->origins.empty() || origin.position != node->origins[0].position) {
      node->origins.push_back(origin);
    }
  }
  for (Value* control : other->control_inputs) {
    if (control->producer == node) continue;
    node->control_inputs.push_back(control);
    CountRead(*node, control, 1);
  }
  Erase(other);
}

void Graph::AbsorbReader(Node* node, Node* reader) {
  // The node's other outputs may be read before its new place.
  DOPPIO_CHECK(std::none_of(node->outputs.begin() + 1, node->outputs.end(),
                            [](const Value* output) { return output->reads > 0; }),
               Describe(*node), " cannot absorb a reader while its other outputs are read");
  data_->Unlink(node);
  data_->Link(node, reader);
  SetOutput(node, 0, reader->outputs[0]);
  TakeOver(node, reader);
}

Node* Graph::Fuse(std::span<Node* const> parts, const std::string& type,
                  std::vector<Value*> inputs) {
  if (parts.empty() || !CanFuse(parts)) return nullptr;
  for (const Node* part : parts) {
    for (Value* input : part->inputs) {
      if (std::ranges::find(parts, input->producer) == parts.end() &&
          std::ranges::find(inputs, input) == inputs.end()) {
        inputs.push_back(input);
      }
    }
  }
  Node* const fused =
      Insert(parts.back(), *parts[0], {.type = type}, std::move(inputs), parts.back()->outputs);
  fused->unlisted_inputs = fused->inputs.size();  // The parts check their types.
  fused->parts.assign(parts.begin(), parts.end());
  for (Node* part : parts) TakeOver(fused, part);
  return fused;
}

}  // namespace doppio
