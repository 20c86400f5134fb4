#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "core/io/wire.h"
#include "interop/onnx/messages.h"

namespace doppio::onnx {

// Calls `visit(field)` on each field of a message.
template <class F>
void ForFields(io::Input message, const F& visit) {
  while (!message.empty()) visit(io::TakeField(message));
}

// Calls `take(int64_t)` on the numbers in one field of a repeated integer, packed or not.
template <class F>
void ForIntegers(const io::WireField& field, const F& take) {
  if (field.type == io::WireType::kVarint) return take(field.integer);
  DOPPIO_CHECK(field.type == io::WireType::kBytes, "field ", field.number, " must hold integers");
  for (std::string_view data = field.value.View(); !data.empty();) {
    take(static_cast<int64_t>(io::TakeVarint(data)));
  }
}

// The key and the value of a StringStringEntryProto.
std::pair<std::string, std::string> ReadEntry(const io::Input& message);

// Reads a TensorProto. `folder` is as for ReadModelMessage.
TensorMessage ReadTensor(const io::Input& message, const std::optional<std::string>& folder);

}  // namespace doppio::onnx
