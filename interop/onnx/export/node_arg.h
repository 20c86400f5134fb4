#pragma once

#include <cstddef>
#include <string_view>
#include <type_traits>

#include "doppio/detail/declaration.h"
#include "doppio/graph.h"

namespace doppio {

// For rules that look at other families' operators, whose structs they cannot name: the member that
// holds an argument, as loaded and configured. Throws unless the node declares it with the type T.
template <class T>
const T& ArgOf(const Node& node, std::string_view name) {
  const ArgCodec* codec = nullptr;
  if constexpr (std::is_enum_v<T>) {
    codec = internal::ChoiceCodec();
  } else {
    codec = CodecFor<T>();
  }
  for (const ArgSchema& arg : node.schema->args) {
    if (arg.name == name && arg.codec == codec) {
      return *reinterpret_cast<const T*>(static_cast<const std::byte*>(node.op.get()) + arg.offset);
    }
  }
  Fail(node.type(), " has no argument ", name, " of the type ", codec->type_name);
}

}  // namespace doppio
