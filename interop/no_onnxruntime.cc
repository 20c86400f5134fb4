// What a build without ONNX Runtime has in the backend's place.

#include "doppio/backend.h"

namespace doppio {
namespace {

[[maybe_unused]] const bool kRegistered =
    RegisterMissingBackend("onnxruntime",
                           "run `tools/fetch_dependencies onnx`, which installs conda-forge's "
                           "onnxruntime-cpp, and configure and build again with "
                           "ONNXRUNTIME_ROOT=~/.cache/doppio/onnxruntime in the environment");

}  // namespace
}  // namespace doppio
