#include "core/executor/compile.h"

#include "core/executor/lone_call.h"
#include "doppio/rewrite.h"

namespace doppio::internal {

Plan Compile(Graph graph, const CompileOptions& options) {
  if (options.rewrite) Rewrite(graph, options.pool);
  return MakePlan(std::move(graph), [&](const NetSpec& header, const Node& node) {
    return LoneCall(header, node, options.pool).Pack(options);
  });
}

}  // namespace doppio::internal
