#pragma once

#include "doppio/net_spec.h"

// The numbers of the fields and of the enumerations in onnx.proto.

namespace doppio::onnx::fields {

namespace model {
enum { kIrVersion = 1, kProducerName = 2, kGraph = 7, kOpsetImport = 8 };
}
namespace opset {
enum { kDomain = 1, kVersion = 2 };
}
namespace graph {
enum {
  kNode = 1,
  kName = 2,
  kInitializer = 5,
  kInput = 11,
  kOutput = 12,
  kValueInfo = 13,
  kQuantizationAnnotation = 14,
  kSparseInitializer = 15,
};
}
namespace node {
enum { kInput = 1, kOutput = 2, kName = 3, kOpType = 4, kAttribute = 5, kDomain = 7 };
}
namespace attribute {
enum { kName = 1, kF = 2, kI, kS, kT, kG, kFloats, kInts, kStrings, kType = 20 };
}
namespace tensor {
enum {
  kDims = 1,
  kDataType = 2,
  kSegment = 3,
  kFloatData = 4,
  kInt32Data = 5,
  kInt64Data = 7,
  kName = 8,
  kRawData = 9,
  kDoubleData = 10,
  kExternalData = 13,
  kDataLocation = 14,
};
}
namespace value_info {
enum { kName = 1, kType = 2 };
}
// TypeProto, its Tensor, and the TensorShapeProto in that.
namespace type {
enum { kTensorType = 1, kElemType = 1, kShape = 2, kDim = 1, kDimValue = 1, kDimParam = 2 };
enum { kDenotation = 6 };
}  // namespace type
namespace annotation {
enum { kTensorName = 1, kParameters = 2 };
inline constexpr const char *kScaleKey = "SCALE_TENSOR", *kZeroPointKey = "ZERO_POINT_TENSOR";
}  // namespace annotation
// StringStringEntryProto.
namespace entry {
enum { kKey = 1, kValue = 2 };
}

}  // namespace doppio::onnx::fields

namespace doppio::onnx {

// Indexed by the numbers of AttributeProto.AttributeType.
inline constexpr Argument::Kind kAttributeKinds[] = {
    Argument::Kind::kOther,  Argument::Kind::kFloat, Argument::Kind::kInt,
    Argument::Kind::kString, Argument::Kind::kOther, Argument::Kind::kOther,
    Argument::Kind::kFloats, Argument::Kind::kInts,  Argument::Kind::kStrings};
inline constexpr int kTensorAttribute = 4, kGraphAttribute = 5;

}  // namespace doppio::onnx
