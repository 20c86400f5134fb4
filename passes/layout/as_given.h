#pragma once

#include <vector>

#include "doppio/graph.h"

namespace doppio {

// Call this before a node is switched to NHWC, with the inputs that will become transposed. Its
// errors then show the names, shapes and axes of the user's net.
void ReportErrorsAsGiven(Node& node, const std::vector<size_t>& transposed);

}  // namespace doppio
