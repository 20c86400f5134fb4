#include <functional>

#include "core/io/file.h"
#include "core/io/net_proto.h"
#include "core/io/wire_writer.h"

// The fields are those that ToProto fills. Lists of numbers are packed, which every protobuf reader
// accepts, and which lets floats be written without a copy.

namespace doppio::io {
namespace {

void AddNet(const NetSpec& net, WireWriter& out, const std::function<void()>& after_operator);

void AddStrings(int number, const std::vector<std::string>& values, WireWriter& out) {
  for (const std::string& value : values) out.Bytes(number, value);
}

void AddArgument(const Argument& arg, WireWriter& out) {
  // These bytes include the old name. A reader takes the last one, which is written next.
  if (arg.kind == Argument::Kind::kOther) out.Raw(arg.s);
  out.Bytes(ArgumentDef::kNameFieldNumber, arg.name);
  switch (arg.kind) {
    case Argument::Kind::kEmpty:
    case Argument::Kind::kOther:
      return;
    case Argument::Kind::kInt:
      return out.Integer(ArgumentDef::kIFieldNumber, arg.i);
    case Argument::Kind::kFloat:
      return out.Float(ArgumentDef::kFFieldNumber, arg.f);
    case Argument::Kind::kString:
      return out.Bytes(ArgumentDef::kSFieldNumber, arg.s);
    case Argument::Kind::kInts:
      return out.Integers<int64_t>(ArgumentDef::kIntsFieldNumber, arg.ints);
    case Argument::Kind::kFloats:
      return out.Bytes(ArgumentDef::kFloatsFieldNumber,
                       AsText(std::as_bytes(arg.floats->values<float>())));
    case Argument::Kind::kStrings:
      return AddStrings(ArgumentDef::kStringsFieldNumber, arg.strings, out);
    case Argument::Kind::kNet:
      return out.Nested(ArgumentDef::kNFieldNumber, [&] { AddNet(*arg.net, out, [] {}); });
  }
}

// The fields that nets and operators have in common.
template <class Def, class Spec>
void AddCommon(const Spec& spec, WireWriter& out) {
  if (!spec.name.empty()) out.Bytes(Def::kNameFieldNumber, spec.name);
  if (!spec.type.empty()) out.Bytes(Def::kTypeFieldNumber, spec.type);
  for (const Argument& arg : spec.args) {
    out.Nested(Def::kArgFieldNumber, [&] { AddArgument(arg, out); });
  }
  if (!spec.random_seed) return;
  out.Nested(Def::kDeviceOptionFieldNumber,
             [&] { out.Integer(DeviceOption::kRandomSeedFieldNumber, *spec.random_seed); });
}

void AddNet(const NetSpec& net, WireWriter& out, const std::function<void()>& after_operator) {
  AddCommon<NetDef>(net, out);
  for (const OpSpec& op : net.ops) {
    out.Nested(NetDef::kOpFieldNumber, [&] {
      AddStrings(OperatorDef::kInputFieldNumber, op.inputs, out);
      AddStrings(OperatorDef::kOutputFieldNumber, op.outputs, out);
      AddCommon<OperatorDef>(op, out);
      if (!op.engine.empty()) out.Bytes(OperatorDef::kEngineFieldNumber, op.engine);
      AddStrings(OperatorDef::kControlInputFieldNumber, op.control_inputs, out);
    });
    after_operator();
  }
  AddStrings(NetDef::kExternalInputFieldNumber, net.external_inputs, out);
  AddStrings(NetDef::kExternalOutputFieldNumber, net.external_outputs, out);
}

}  // namespace

void WriteBinaryNet(const std::string& path, const NetSpec& net) {
  platform::AtomicFile file(path);
  WireWriter out;
  size_t bytes = 0;
  const auto write = [&] {
    bytes += out.size();
    Within(path, [&] { CheckNetBytes(bytes); });
    out.MoveTo(file);
  };
  AddNet(net, out, write);
  write();
  file.Commit();
}

}  // namespace doppio::io
