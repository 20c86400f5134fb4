// What a build without ONNX has in the exporter's place.

#include "doppio/onnx.h"

namespace doppio {

std::string ExportOnnx(Model /*model*/, const OnnxOptions& /*options*/) {
  Fail(
      "this build cannot write ONNX: install ONNX (Debian's libonnx-dev), and build again with "
      "DOPPIO_ONNX on and \"onnxifi\" in DOPPIO_FAMILIES");
}

}  // namespace doppio
