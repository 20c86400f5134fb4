#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "doppio/graph.h"
#include "doppio/model_file.h"

// What can be told about a model without running it.

namespace doppio {

struct InspectOptions {
  std::map<std::string, TensorType> input_types{};  // As far as they are known.
  std::vector<std::string> outputs{};               // As in PredictorOptions.
  OffloadOptions backend{};
  std::vector<TensorSpec> expected_inputs{};
};

struct DOPPIO_API NetReport {
  struct BlobInfo {
    std::string name;
    std::optional<TensorType> type;
    TensorSpec spec{};     // Of an input or an output: what holds for any request.
    std::string source{};  // Of a weight, as in Model::weight_sources.
  };
  struct OperatorInfo {
    Origin origin;
    std::vector<BlobInfo> outputs;
    double multiply_adds = 0;
    // With a backend: the partition that it is in, or else -1 and why it stays on Doppio.
    int partition = -1;
    std::string why_it_stays{};
  };

  std::vector<BlobInfo> inputs, weights, outputs;
  std::vector<OperatorInfo> operators;
  std::vector<Problem> problems;         // All of them, in the order of the operators.
  std::vector<std::string> unsupported;  // The operators that this build lacks, sorted.
  // The counts leave out values of unknown type. `complete` says that there are none.
  bool complete = true;
  int64_t weight_bytes = 0;
  int64_t peak_activation_bytes = 0;  // In list order, before any rewriting.
  double multiply_adds = 0;

  bool ok() const;  // Whether all problems are only notes.
};

DOPPIO_API NetReport CheckNet(Model model, const InspectOptions& options = {});
// The same for all the nets of a plan together, and for its steps. `model` has its weights.
DOPPIO_API NetReport CheckPlan(const ModelFile& file, const Model& model,
                               const InspectOptions& options = {});

// The operators within `depth` steps of a blob. Those that write or read it are one step away.
struct Surroundings {
  std::string blob{};  // Empty for the whole net.
  int depth = 3;
};

// The net in Graphviz's language, as written or as it runs, with the types that can be inferred on
// its edges. Operators with problems are drawn in red, and then the net cannot be rewritten.
DOPPIO_API std::string DrawNet(Model model, bool rewritten, const InspectOptions& options = {},
                               const Surroundings& part = {});

}  // namespace doppio
