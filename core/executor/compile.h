#pragma once

#include "core/planner/plan.h"

namespace doppio::internal {

struct CompileOptions {
  ThreadPool& pool;  // For folding and packing.
  bool rewrite = true;
};

// Rewrites the graph if the options say so, packs its constant weights, and plans it.
Plan Compile(Graph graph, const CompileOptions& options);

}  // namespace doppio::internal
