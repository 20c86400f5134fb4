#pragma once

#include <set>
#include <string>
#include <vector>

#include "doppio/graph.h"

namespace doppio {

// Adds the problems and the unknown operators of the nets inside a node, at any depth. Loading the
// node itself has stopped at the first error, and has dropped the notes.
void FindNestedProblems(const Node& node, std::vector<Problem>& problems,
                        std::set<std::string>& unsupported);

}  // namespace doppio
