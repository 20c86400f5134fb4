// What a build without the families "standard" and "sequence" has in the place of ONNX's import and
// export.

#include "core/io/onnx_model.h"
#include "doppio/onnx.h"

namespace doppio {
namespace {

[[noreturn]] void Refuse() {
  FailAs(ErrorKind::kUnsupported,
         "this build cannot read or write ONNX: build again with \"standard\" and \"sequence\" in "
         "DOPPIO_FAMILIES");
}

}  // namespace

std::string ExportOnnx(Model /*model*/, const OnnxOptions& /*options*/) { Refuse(); }

ModelFile io::ParseOnnxModel(const Input& /*input*/, const std::string& /*path*/) { Refuse(); }

}  // namespace doppio
