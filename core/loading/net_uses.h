#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "doppio/net_spec.h"

// Which blobs a net reads and writes, told from its text alone, before any operator is loaded.

namespace doppio::loading {

using NameSet = std::set<std::string, std::less<>>;

// Visits the operator, and then those of its nested nets.
void VisitOperators(const OpSpec& op, const std::function<void(const OpSpec&)>& visit);
// The same for each operator of a net, in order.
void VisitOperators(const NetSpec& net, const std::function<void(const OpSpec&)>& visit);

// The Trait bits of the operator's declaration; 0 if there is none.
uint32_t DeclaredTraits(const OpSpec& op);
// Whether the operator makes one blob from its arguments, or from another's shape.
bool IsFill(const OpSpec& op);
bool IsRandomFill(const OpSpec& op);
bool ReadsNothing(const NetSpec& net);

// The blobs that the net reads before it writes them.
NameSet OutsideReads(const NetSpec& net);
// Of those, and of `outputs`, the ones on which `outputs` or the net's side effects depend.
NameSet NeededBlobs(const NetSpec& net, const std::vector<std::string>& outputs);
// The blobs whose only write is by a fill without inputs, and that are not read before it.
NameSet FilledBlobs(const NetSpec& net);

}  // namespace doppio::loading
