#include <algorithm>
#include <iterator>

#include "interop/onnx/messages.h"

namespace doppio::onnx {
namespace {

struct ElementType {
  const char* name;
  DType dtype = DType::kUndefined;
};

// Indexed by the numbers of TensorProto.DataType.
constexpr ElementType kElementTypes[] = {
    {"undefined"},
    {"float", DType::kFloat},
    {"uint8", DType::kUint8},
    {"int8", DType::kInt8},
    {"uint16", DType::kUint16},
    {"int16", DType::kInt16},
    {"int32", DType::kInt32},
    {"int64", DType::kInt64},
    {"string"},
    {"bool", DType::kBool},
    {"float16", DType::kHalf},
    {"double", DType::kDouble},
    {"uint32"},
    {"uint64"},
    {"complex64"},
    {"complex128"},
    {"bfloat16"},
    {"float8e4m3fn"},
    {"float8e4m3fnuz"},
    {"float8e5m2"},
    {"float8e5m2fnuz"},
    {"uint4"},
    {"int4"},
    {"float4e2m1"},
    {"float8e8m0"},
    {"uint2"},
    {"int2"},
};

bool IsListed(int64_t element_type) {
  return element_type >= 0 && element_type < std::ssize(kElementTypes);
}

}  // namespace

DType ToDType(int64_t element_type) {
  return IsListed(element_type) ? kElementTypes[element_type].dtype : DType::kUndefined;
}

int64_t ToElementType(DType dtype) {
  const auto* const found = std::ranges::find(kElementTypes, dtype, &ElementType::dtype);
  if (dtype == DType::kUndefined || found == std::end(kElementTypes)) {
    FailAs(ErrorKind::kUnsupported, "tensors of ", dtype, " cannot go to ONNX");
  }
  return found - std::begin(kElementTypes);
}

std::string ElementTypeName(int64_t element_type) {
  return IsListed(element_type) ? kElementTypes[element_type].name : Text("number ", element_type);
}

}  // namespace doppio::onnx
