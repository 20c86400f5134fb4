#pragma once

#include "core/loading/weight_sources.h"
#include "doppio/model_file.h"

// The stages of loading that nets and plans share.

namespace doppio::loading {

// Adds the init net and the weights that `paths` names to the file's own.
WeightSources ReadParts(ModelFile& file, const ModelPaths& paths, const PredictorOptions& options);

// Runs the init net, and separates the inputs from the weights. `given` says whether the user gave
// weights, which then must be complete, and not just the model's own file.
Model Assemble(ModelFile file, WeightSources& sources, bool given, const PredictorOptions& options);

}  // namespace doppio::loading
