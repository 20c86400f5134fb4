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

// Copies fields of kTaggedBytes each. False unless every one of them is a float.
bool CopyUnpacked(const Input& input, std::string_view data, float* to) {
  int wrong_bits = 0;
  Consume(input, data, kTaggedBytes, [&](std::string_view slice, size_t before) {
    int wrong = 0;
    for (size_t i = 0; i < slice.size() / kTaggedBytes; ++i) {
      wrong |= slice[i * kTaggedBytes] ^ kFloatTag;
      std::memcpy(to + before + i, &slice[i * kTaggedBytes + 1], sizeof(float));
    }
    wrong_bits |= wrong;
  });
  return wrong_bits == 0 && data.size() % kTaggedBytes == 0;
}

// Reads an argument that is a name and one run of floats, as every writer lays a list out.
std::optional<Argument> ReadFloatList(const Input& input, std::string_view data) {
  const WireField name = TakeField(data);
  if (!name.IsBytes(ArgumentDef::kNameFieldNumber) || data.empty()) return std::nullopt;
  Tensor values;
  if (data.front() == kFloatTag) {
    values = Tensor(DType::kFloat, {static_cast<int64_t>(data.size() / kTaggedBytes)});
    if (!CopyUnpacked(input, data, values.mutable_values<float>().data())) return std::nullopt;
  } else {
    const WireField packed = TakeField(data);
    if (!packed.IsBytes(ArgumentDef::kFloatsFieldNumber) || !data.empty()) return std::nullopt;
    if (packed.value.size() % sizeof(float) != 0) return std::nullopt;
    values = Tensor(DType::kFloat, {static_cast<int64_t>(packed.value.size() / sizeof(float))});
    CopyElements(input, packed.value, DType::kFloat, values.mutable_bytes().data());
  }
  Argument arg;
  arg.name = name.value;
  arg.kind = Argument::Kind::kFloats;
  arg.floats = std::make_shared<const Tensor>(std::move(values));
  return arg;
}

Argument ReadArgument(const Input& input, std::string_view data) {
  if (data.size() >= kLargeBytes) {
    if (std::optional<Argument> list = ReadFloatList(input, data)) return *std::move(list);
  }
  ArgumentDef def;
  ParseBinary(data, def);
  return ToSpec(def, {});
}

// `def` is scratch space, which keeps its allocations from one operator to the next.
OpSpec ReadOperator(const Input& input, std::string_view data, OperatorDef& def) {
  if (data.size() < kLargeBytes) {
    ParseBinary(data, def);
    return ToSpec(def, {});
  }
  std::vector<Argument> args;
  std::string rest;
  while (!data.empty()) {
    const WireField field = TakeField(data);
    if (field.IsBytes(OperatorDef::kArgFieldNumber)) {
      args.push_back(ReadArgument(input, field.value));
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

NetSpec ParseBinaryNet(const Input& input, std::string_view source) {
  std::string_view content = AsText(input.bytes);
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
  for (const std::string_view bytes : operators)
    net.ops.push_back(ReadOperator(input, bytes, scratch));
  return net;
}

}  // namespace doppio::io
