#pragma once

#include <vector>

#include "doppio/model_file.h"

namespace doppio {

// The nets of the plan that the file holds, in the order of their definitions.
DOPPIO_API std::vector<NetSpec> NetsOfPlan(const ModelFile& file);

// As LoadModel for a plan. Returns the blobs to put in its workspace, in a model without a net. The
// plan's own fills of given weights and inputs are disabled in `file`.
DOPPIO_API Model LoadPlanWeights(ModelFile& file, const ModelPaths& paths,
                                 const PredictorOptions& options);

// Runs the plan in a new workspace, and returns `options.outputs`. By default those are its nets'
// external outputs or, without any, all its tensors.
DOPPIO_API BlobMap RunPlanOnce(const ModelFile& file, BlobMap weights, const TensorMap& inputs,
                               const PredictorOptions& options, const RunOptions& run_options = {});

}  // namespace doppio
