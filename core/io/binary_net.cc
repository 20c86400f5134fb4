#include <algorithm>

#include "core/io/file.h"
#include "core/io/net_proto.h"
#include "core/io/wire.h"

namespace doppio::io {
namespace {

// Shorter operators and arguments go through protobuf whole.
constexpr size_t kLargeBytes = 4096;

// Unpacked floats take a tag byte each.
constexpr char kFloatTag =
    ArgumentDef::kFloatsFieldNumber << 3 | static_cast<int>(WireType::kFixed32);
constexpr size_t kTaggedBytes = 1 + sizeof(float);

// Moves the unpacked floats at the front of `data` to `to`, and returns their count.
size_t TakeFloats(std::string_view& data, float* to) {
  const size_t most = data.size() / kTaggedBytes;
  const char* from = data.data();
  size_t count = 0;
  for (; count < most && *from == kFloatTag; ++count, from += kTaggedBytes) {
    std::memcpy(to + count, from + 1, sizeof(float));
  }
  data.remove_prefix(count * kTaggedBytes);
  return count;
}

// Reads an argument that is a name and one run of floats, as every writer lays a list out.
std::optional<Argument> ReadFloatList(std::string_view data) {
  const WireField name = TakeField(data);
  if (!name.IsBytes(ArgumentDef::kNameFieldNumber) || data.empty()) return std::nullopt;
  Tensor values;
  if (data.front() == kFloatTag) {
    values = Tensor(DType::kFloat, {static_cast<int64_t>(data.size() / kTaggedBytes)});
    TakeFloats(data, values.mutable_values<float>().data());
  } else {
    const WireField packed = TakeField(data);
    if (!packed.IsBytes(ArgumentDef::kFloatsFieldNumber)) return std::nullopt;
    if (packed.value.size() % sizeof(float) != 0) return std::nullopt;
    values = Tensor(DType::kFloat, {static_cast<int64_t>(packed.value.size() / sizeof(float))});
    CopyElements(packed.value, DType::kFloat, values.mutable_bytes().data());
  }
  if (!data.empty()) return std::nullopt;
  Argument arg;
  arg.name = name.value;
  arg.kind = Argument::Kind::kFloats;
  arg.floats = std::make_shared<const Tensor>(std::move(values));
  return arg;
}

Argument ReadArgument(std::string_view data) {
  if (data.size() >= kLargeBytes) {
    if (std::optional<Argument> list = ReadFloatList(data)) return *std::move(list);
  }
  ArgumentDef def;
  ParseBinary(data, def);
  return ToSpec(def, {});
}

// `def` is scratch space, which keeps its allocations from one operator to the next.
OpSpec ReadOperator(std::string_view data, OperatorDef& def) {
  if (data.size() < kLargeBytes) {
    ParseBinary(data, def);
    return ToSpec(def, {});
  }
  std::vector<Argument> args;
  std::string rest;
  while (!data.empty()) {
    const WireField field = TakeField(data);
    if (field.IsBytes(OperatorDef::kArgFieldNumber)) {
      args.push_back(ReadArgument(field.value));
    } else {
      rest += field.whole;
    }
  }
  ParseBinary(rest, def);
  OpSpec op = ToSpec(def, {});
  op.args = std::move(args);
  return op;
}

}  // namespace

NetSpec ParseBinaryNet(std::string_view content, std::string_view source) {
  std::vector<std::string_view> operators;
  std::string rest;
  while (!content.empty()) {
    const WireField field = TakeField(content);
    if (field.IsBytes(NetDef::kOpFieldNumber)) {
      operators.push_back(field.value);
    } else {
      rest += field.whole;
    }
  }
  NetDef def;
  ParseBinary(rest, def);
  NetSpec net = ToSpec(def, {});
  net.source = source;
  net.ops.reserve(operators.size());
  OperatorDef scratch;
  for (const std::string_view bytes : operators) net.ops.push_back(ReadOperator(bytes, scratch));
  return net;
}

}  // namespace doppio::io
