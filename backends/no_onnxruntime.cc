// What a build without ONNX Runtime has in the backend's place.

#include "doppio/backend.h"

namespace doppio {
namespace {

[[maybe_unused]] const bool kRegistered = RegisterMissingBackend(
    "onnxruntime",
    "run `tools/fetch_dependencies onnx`, which installs Debian's libonnx-dev and conda-forge's "
    "onnxruntime-cpp, and build again with DOPPIO_ONNX on");

}  // namespace
}  // namespace doppio
