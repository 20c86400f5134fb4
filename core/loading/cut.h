#pragma once

#include "doppio/predictor.h"

namespace doppio::loading {

// Makes the net read the fed value of each input in `options` that it would compute itself, such as
// a data reader's output. A blob that is written twice, or is an output, is left as it is: which of
// its values is meant is not clear, and requests that feed it are refused.
void CutAtInputs(NetSpec& net, const PredictorOptions& options);

}  // namespace doppio::loading
