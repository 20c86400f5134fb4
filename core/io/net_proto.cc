#include "core/io/net_proto.h"

#include <limits>

#include "doppio/limits.h"

namespace doppio {
namespace io {
namespace {

template <class Parent>
std::vector<Argument> ArgumentsOf(const Parent& def, const Provenance& from) {
  std::vector<Argument> args;
  args.reserve(static_cast<size_t>(def.arg_size()));
  for (int i = 0; i < def.arg_size(); ++i) {
    const Provenance inner = from.OfField(def, Parent::kArgFieldNumber, i);
    args.emplace_back(ToSpec(def.arg(i), inner)).line = inner.line;
  }
  return args;
}

std::optional<uint32_t> SeedOf(const DeviceOption& device) {
  if (!device.has_random_seed()) return std::nullopt;
  return device.random_seed();
}

void CheckOneValue(const ArgumentDef& def, const Provenance& from) {
  const std::pair<const char*, bool> fields[] = {
      {"f", def.has_f()},
      {"i", def.has_i()},
      {"s", def.has_s()},
      {"floats", !def.floats().empty()},
      {"ints", !def.ints().empty()},
      {"strings", !def.strings().empty()},
      {"n", def.has_n()},
  };
  const char* found = nullptr;
  for (const auto& [name, present] : fields) {
    if (!present) continue;
    DOPPIO_CHECK(found == nullptr, from.Position(), "the argument ", Quoted(def.name()),
                 " has both `", found, "` and `", name, "`, but can have only one value");
    found = name;
  }
}

void FillProto(const Argument& arg, ArgumentDef& def) {
  switch (arg.kind) {
    case Argument::Kind::kEmpty:
      break;
    case Argument::Kind::kInt:
      def.set_i(arg.i);
      break;
    case Argument::Kind::kFloat:
      def.set_f(arg.f);
      break;
    case Argument::Kind::kString:
      def.set_s(arg.s);
      break;
    case Argument::Kind::kInts:
      def.mutable_ints()->Add(arg.ints.begin(), arg.ints.end());
      break;
    case Argument::Kind::kFloats: {
      const std::span<const float> values = arg.floats->values<float>();
      DOPPIO_CHECK(values.size() <= std::numeric_limits<int>::max(), "the argument ",
                   Quoted(arg.name), " has more values than protobuf can hold");
      def.mutable_floats()->Add(values.begin(), values.end());
      break;
    }
    case Argument::Kind::kStrings:
      for (const std::string& value : arg.strings) def.add_strings(value);
      break;
    case Argument::Kind::kNet:
      *def.mutable_n() = ToProto(*arg.net);
      break;
    case Argument::Kind::kOther:
      ParseBinary(arg.s, def);
      break;
  }
  def.set_name(arg.name);
}

// The fields that nets and operators have in common.
template <class Spec, class Def>
void FillCommon(const Spec& spec, Def& def) {
  if (!spec.name.empty()) def.set_name(spec.name);
  if (!spec.type.empty()) def.set_type(spec.type);
  for (const Argument& arg : spec.args) FillProto(arg, *def.add_arg());
  if (spec.random_seed) def.mutable_device_option()->set_random_seed(*spec.random_seed);
}

}  // namespace

Provenance Provenance::OfField(const google::protobuf::Message& parent, int number,
                               int index) const {
  if (locations == nullptr) return *this;
  const auto* const field = parent.GetDescriptor()->FindFieldByNumber(number);
  Provenance inner = *this;
  inner.locations = locations->GetTreeForNested(field, index);
  const int from_zero = locations->GetLocation(field, index).line;
  inner.line = from_zero < 0 ? 0 : lines_before + from_zero + 1;
  return inner;
}

void CheckNetBytes(size_t bytes) {
  DOPPIO_CHECK(bytes <= INT32_MAX, "the net takes at least ", bytes,
               " bytes, past protobuf's limit of 2 GB; keep the weights in a safetensors file or a "
               "minidb, and pass it with --weights");
}

void ParseBinary(std::string_view bytes, google::protobuf::Message& message) {
  // ParsePartial, because Parse would log missing required fields.
  DOPPIO_CHECK(bytes.size() <= std::numeric_limits<int>::max() &&
                   message.ParsePartialFromArray(bytes.data(), static_cast<int>(bytes.size())) &&
                   message.IsInitialized(),
               "a ", message.GetDescriptor()->name(), " of ", bytes.size(),
               " bytes is malformed, or nested too deeply");
}

Argument ToSpec(const ArgumentDef& def, const Provenance& from) {
  CheckOneValue(def, from);
  std::string name(def.name());
  if (def.has_t() || !def.nets().empty() || !def.tensors().empty() || !def.qtensors().empty()) {
    Argument arg = Argument::String(std::move(name), def.SerializePartialAsString());
    arg.kind = Argument::Kind::kOther;
    return arg;
  }
  if (def.has_i()) return Argument::Int(std::move(name), def.i());
  if (def.has_f()) return Argument::Float(std::move(name), def.f());
  if (def.has_s()) return Argument::String(std::move(name), std::string(def.s()));
  if (!def.ints().empty()) {
    return Argument::Ints(std::move(name), {def.ints().begin(), def.ints().end()});
  }
  if (!def.floats().empty()) {
    return Argument::Floats(std::move(name),
                            {def.floats().data(), static_cast<size_t>(def.floats_size())});
  }
  if (!def.strings().empty()) {
    return Argument::Strings(std::move(name), {def.strings().begin(), def.strings().end()});
  }
  if (def.has_n()) {
    Provenance inner = from.OfField(def, ArgumentDef::kNFieldNumber);
    DOPPIO_CHECK(++inner.depth <= kMaxNesting, inner.Position(), "nets can be nested at most ",
                 kMaxNesting, " deep");
    return Argument::Net(std::move(name), ToSpec(def.n(), inner));
  }
  Argument arg;
  arg.name = std::move(name);
  return arg;
}

OpSpec ToSpec(const OperatorDef& def, const Provenance& from) {
  return {.type = std::string(def.type()),
          .inputs = {def.input().begin(), def.input().end()},
          .outputs = {def.output().begin(), def.output().end()},
          .args = ArgumentsOf(def, from),
          .name = std::string(def.name()),
          .engine = std::string(def.engine()),
          .control_inputs = {def.control_input().begin(), def.control_input().end()},
          .random_seed = SeedOf(def.device_option()),
          .line = from.line};
}

NetSpec ToSpec(const NetDef& def, const Provenance& from) {
  NetSpec spec{.name = std::string(def.name()),
               .type = std::string(def.type()),
               .args = ArgumentsOf(def, from),
               .external_inputs = {def.external_input().begin(), def.external_input().end()},
               .external_outputs = {def.external_output().begin(), def.external_output().end()},
               .random_seed = SeedOf(def.device_option()),
               .source = std::string(from.source)};
  spec.ops.reserve(static_cast<size_t>(def.op_size()));
  for (int i = 0; i < def.op_size(); ++i) {
    spec.ops.push_back(ToSpec(def.op(i), from.OfField(def, NetDef::kOpFieldNumber, i)));
  }
  return spec;
}

}  // namespace io

NetSpec ToSpec(const NetDef& def) { return io::ToSpec(def, {}); }

OpSpec ToSpec(const OperatorDef& def) { return io::ToSpec(def, {}); }

NetDef ToProto(const NetSpec& spec) {
  NetDef net;
  io::FillCommon(spec, net);
  for (const std::string& name : spec.external_inputs) net.add_external_input(name);
  for (const std::string& name : spec.external_outputs) net.add_external_output(name);
  for (const OpSpec& op : spec.ops) {
    OperatorDef& def = *net.add_op();
    io::FillCommon(op, def);
    for (const std::string& name : op.inputs) def.add_input(name);
    for (const std::string& name : op.outputs) def.add_output(name);
    for (const std::string& name : op.control_inputs) def.add_control_input(name);
    if (!op.engine.empty()) def.set_engine(op.engine);
  }
  return net;
}

}  // namespace doppio
