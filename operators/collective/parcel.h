#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "doppio/op_context.h"

// Tensors of any dtype as bytes, between ranks that run the same build. Each string follows its
// length. The functions that write or read return the end of what they covered.

namespace doppio::collective {

int64_t ValueBytes(const Tensor& tensor, Range elements);
std::byte* WriteValues(const OpContext& ctx, const Tensor& tensor, Range elements, std::byte* to);
const std::byte* ReadValues(const OpContext& ctx, const std::byte* from, int output,
                            Range elements);

// A parcel is a tensor's type, with any quantization, and then all its values.
int64_t ParcelBytes(const Tensor& tensor);
void WriteParcel(const OpContext& ctx, const Tensor& tensor, std::byte* to);
// Makes the output, and returns its type.
const TensorType& ReadParcel(const OpContext& ctx, const std::byte* from, int output);

}  // namespace doppio::collective
