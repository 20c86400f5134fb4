#include "core/loading/net_uses.h"

#include <algorithm>

#include "doppio/schema.h"

namespace doppio::loading {

void VisitOperators(const OpSpec& op, const std::function<void(const OpSpec&)>& visit) {
  visit(op);
  for (const Argument& arg : op.args) {
    if (arg.net) VisitOperators(*arg.net, visit);
  }
}

void VisitOperators(const NetSpec& net, const std::function<void(const OpSpec&)>& visit) {
  for (const OpSpec& op : net.ops) VisitOperators(op, visit);
}

uint32_t DeclaredTraits(const OpSpec& op) {
  const Schema* const schema = FindSchema(op.type);
  return schema != nullptr ? schema->traits : 0;
}

bool IsFill(const OpSpec& op) { return op.outputs.size() == 1 && op.type.ends_with("Fill"); }

bool IsRandomFill(const OpSpec& op) {
  return (IsFill(op) || op.inputs.empty()) && (DeclaredTraits(op) & kRandom) != 0;
}

bool ReadsNothing(const NetSpec& net) {
  return std::ranges::all_of(net.ops, [](const OpSpec& op) { return op.inputs.empty(); });
}

NameSet OutsideReads(const NetSpec& net) {
  NameSet reads, written;
  VisitOperators(net, [&](const OpSpec& op) {
    for (const std::string& name : op.inputs) {
      if (!written.contains(name)) reads.insert(name);
    }
    written.insert(op.outputs.begin(), op.outputs.end());
  });
  return reads;
}

NameSet NeededBlobs(const NetSpec& net, const std::vector<std::string>& outputs) {
  NameSet needed(outputs.begin(), outputs.end());
  for (auto op = net.ops.rbegin(); op != net.ops.rend(); ++op) {
    bool runs = (DeclaredTraits(*op) & (kSideEffects | kOrdered | kNestedNets)) != 0;
    for (const std::string& name : op->outputs) runs |= needed.erase(name) > 0;
    if (!runs) continue;
    VisitOperators(
        *op, [&](const OpSpec& part) { needed.insert(part.inputs.begin(), part.inputs.end()); });
  }
  return needed;
}

NameSet FilledBlobs(const NetSpec& net) {
  NameSet filled, seen;
  VisitOperators(net, [&](const OpSpec& op) {
    seen.insert(op.inputs.begin(), op.inputs.end());
    for (const std::string& name : op.outputs) {
      if (seen.insert(name).second && IsFill(op) && op.inputs.empty()) {
        filled.insert(name);
      } else {
        filled.erase(name);
      }
    }
  });
  return filled;
}

}  // namespace doppio::loading
