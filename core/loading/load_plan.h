#pragma once

#include <vector>

#include "doppio/model_file.h"

namespace doppio {

// The nets of the plan that the file holds, in the order of their definitions.
DOPPIO_API std::vector<NetSpec> NetsOfPlan(const ModelFile& file);

// As LoadModel for a plan. Returns the blobs to put in its workspace, in a model without a net. The
// plan's own fills of given weights are disabled in `file`.
DOPPIO_API Model LoadPlanWeights(ModelFile& file, const ModelPaths& paths,
                                 const PredictorOptions& options);

}  // namespace doppio
