#pragma once

#include <string>
#include <vector>

#include "cli/command.h"
#include "doppio/model_file.h"

// The flags that say which model to run, on what, and how.

namespace doppio::tools {

// For Command::flags: all of them, followed by `more`.
std::vector<std::string> ModelFlags(const std::vector<std::string>& more = {});
// The same with --backend, --keep_back and --min_subgraph.
std::vector<std::string> ModelAndBackendFlags(std::vector<std::string> more);

// From --threads, --seed, --mmap and --allow_outside_root.
WorkspaceOptions WorkspaceOptionsFromFlags();
// From --input and --input_shapes.
TensorMap InputsFromFlags();
// From --init_net and --weights.
ModelPaths PathsFromFlags();

struct Job {
  Model model;
  PredictorOptions options;
  TensorMap inputs;
};

// Reads all the files, and runs the init net.
Job JobFromFlags(const std::string& net_path);
Job JobFromFlags(ModelFile file);
// The same for a plan. The job's model has no net.
Job PlanJobFromFlags(ModelFile& file);

Workspace FedWorkspace(const Predictor& predictor, const TensorMap& inputs);

// Runs a plan after the init net, and returns the blobs that --fetch asks for.
BlobMap RunPlanFromFlags(ModelFile file);

}  // namespace doppio::tools
