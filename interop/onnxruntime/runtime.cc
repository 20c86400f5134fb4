#include "interop/onnxruntime/runtime.h"

#include "core/base/error_kind.h"
#include "core/platform/platform.h"
#include "interop/onnx/messages.h"

namespace doppio::ort {
namespace {

// The first version of the interface that runs opset 17. Every later library offers it too.
constexpr uint32_t kApiVersion = 12;

const OrtApi* LoadApi() {
  void* library = nullptr;
  try {
    library = platform::LoadPlugin(DOPPIO_ONNXRUNTIME_LIBRARY);
  } catch (const Error& error) {
    Fail(error.what(), "; if it needs a newer C++ library, put its folder in LD_LIBRARY_PATH");
  }
  const auto get_base =
      reinterpret_cast<decltype(&OrtGetApiBase)>(platform::FindFunction(library, "OrtGetApiBase"));
  const OrtApi* const api = get_base != nullptr ? get_base()->GetApi(kApiVersion) : nullptr;
  DOPPIO_CHECK(api != nullptr, DOPPIO_ONNXRUNTIME_LIBRARY, " is not ONNX Runtime 1.12 or later");
  return api;
}

const OrtApi& Api() {
  static const OrtApi* const api = LoadApi();
  return *api;
}

void Check(OrtStatus* status) {
  if (status == nullptr) return;
  const std::string message = Api().GetErrorMessage(status);
  Api().ReleaseStatus(status);
  Fail(message);
}

// Never destroyed, since results may outlive everything else.
struct Environment {
  Environment() {
    // Failures come back as statuses, so the log would only repeat them.
    Check(Api().CreateEnv(ORT_LOGGING_LEVEL_FATAL, "doppio", &env));
    Check(Api().DisableTelemetryEvents(env));
    Check(Api().CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &cpu));
  }
  static const Environment& Get() {
    static const Environment environment;
    return environment;
  }

  OrtEnv* env = nullptr;
  OrtMemoryInfo* cpu = nullptr;
};

template <class T, class F>
std::unique_ptr<T, F> Own(T* object, F release) {
  return {object, release};
}

std::vector<const char*> Pointers(const std::vector<std::string>& names) {
  std::vector<const char*> pointers;
  for (const std::string& name : names) pointers.push_back(name.c_str());
  return pointers;
}

}  // namespace

void Release::operator()(OrtValue* value) const { Api().ReleaseValue(value); }
void Release::operator()(OrtSession* session) const { Api().ReleaseSession(session); }

ValuePointer Wrap(const Tensor& tensor) {
  OrtValue* value = nullptr;
  Check(Api().CreateTensorWithDataAsOrtValue(
      Environment::Get().cpu, const_cast<std::byte*>(tensor.bytes().data()), tensor.bytes().size(),
      tensor.shape().begin(), tensor.shape().dims().size(),
      static_cast<ONNXTensorElementDataType>(onnx::ToElementType(tensor.dtype())), &value));
  return ValuePointer(value);
}

Tensor Adopt(ValuePointer value, const Quantization& quantization) {
  const OrtApi& api = Api();
  int is_tensor = 0;
  Check(api.IsTensor(value.get(), &is_tensor));
  DOPPIO_CHECK(is_tensor != 0, "an output is not a tensor");
  OrtTensorTypeAndShapeInfo* info = nullptr;
  Check(api.GetTensorTypeAndShape(value.get(), &info));
  const auto owned_info = Own(info, api.ReleaseTensorTypeAndShapeInfo);
  ONNXTensorElementDataType element{};
  size_t rank = 0;
  Check(api.GetTensorElementType(info, &element));
  Check(api.GetDimensionsCount(info, &rank));
  TensorType type{onnx::ToDType(element), {}, quantization};
  DOPPIO_CHECK_AS(kUnsupported, type.dtype != DType::kUndefined, "tensors of ",
                  onnx::ElementTypeName(element), " are not supported");
  for (size_t axis = 0; axis < rank; ++axis) type.shape.Append(0);
  Check(api.GetDimensions(info, &type.shape[0], rank));
  void* data = nullptr;
  Check(api.GetTensorMutableData(value.get(), &data));
  return Tensor::Adopt({static_cast<const std::byte*>(data), type.bytes()}, type, std::move(value));
}

Model::Model(const std::string& serialized, int threads, std::vector<std::string> inputs,
             std::vector<std::string> outputs)
    : inputs_(std::move(inputs)),
      outputs_(std::move(outputs)),
      input_names_(Pointers(inputs_)),
      output_names_(Pointers(outputs_)) {
  const OrtApi& api = Api();
  const OrtEnv* const env = Environment::Get().env;
  OrtSessionOptions* options = nullptr;
  Check(api.CreateSessionOptions(&options));
  const auto owned_options = Own(options, api.ReleaseSessionOptions);
  Check(api.SetIntraOpNumThreads(options, threads));
  // Between runs the cores belong to Doppio's threads and to other partitions.
  Check(api.AddSessionConfigEntry(options, "session.force_spinning_stop", "1"));
  // This would quantize the weights of a float operator that lies between quantized ones.
  Check(api.AddSessionConfigEntry(options, "optimization.disable_specified_optimizers",
                                  "WeightBiasQuantization"));
  OrtSession* session = nullptr;
  Check(api.CreateSessionFromArray(env, serialized.data(), serialized.size(), options, &session));
  session_.reset(session);
}

bool Model::TakesInt8(size_t input) const {
  const OrtApi& api = Api();
  OrtAllocator* allocator = nullptr;
  size_t count = 0;
  Check(api.GetAllocatorWithDefaultOptions(&allocator));
  Check(api.SessionGetInputCount(session_.get(), &count));
  for (size_t i = 0; i < count; ++i) {
    char* name = nullptr;
    Check(api.SessionGetInputName(session_.get(), i, allocator, &name));
    const bool wanted = inputs_[input] == name;
    Check(api.AllocatorFree(allocator, name));
    if (!wanted) continue;
    OrtTypeInfo* type = nullptr;
    Check(api.SessionGetInputTypeInfo(session_.get(), i, &type));
    const auto owned_type = Own(type, api.ReleaseTypeInfo);
    const OrtTensorTypeAndShapeInfo* tensor = nullptr;
    ONNXTensorElementDataType element{};
    Check(api.CastTypeInfoToTensorInfo(type, &tensor));
    if (tensor != nullptr) Check(api.GetTensorElementType(tensor, &element));
    return element == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8;
  }
  return false;
}

void Model::Run(std::span<const OrtValue* const> inputs, std::span<OrtValue*> outputs) const {
  Check(Api().Run(session_.get(), nullptr, input_names_.data(), inputs.data(), inputs.size(),
                  output_names_.data(), outputs.size(), outputs.data()));
}

}  // namespace doppio::ort
