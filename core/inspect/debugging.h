#pragma once

#include <map>
#include <string>
#include <vector>

#include "doppio/predictor.h"

// For finding where a net goes wrong.

namespace doppio {

// For each blob that the net writes, the position of the last operator that does.
DOPPIO_API std::map<std::string, int> LastWriters(const NetSpec& net);

// The outputs that `options` asks for, and each blob that the net can compute from the weights and
// `options.inputs`. If `options` names outputs, only the blobs on the way to them.
DOPPIO_API std::vector<std::string> ComputableBlobs(const Model& model,
                                                    const PredictorOptions& options);

// Runs the net without rewriting, and throws at the first operator with a NaN or an infinity in an
// output. Leaves `outputs` in the workspace, which must hold the inputs.
DOPPIO_API void RunCheckingFinite(Model model, const std::vector<std::string>& outputs,
                                  bool allow_infinity, Workspace& workspace);

}  // namespace doppio
