#include "doppio/net_spec.h"

#include <algorithm>

namespace doppio {
namespace {

template <class T>
Argument Make(std::string name, Argument::Kind kind, T Argument::* member,
              std::type_identity_t<T> value) {
  Argument arg;
  arg.name = std::move(name);
  arg.kind = kind;
  arg.*member = std::move(value);
  return arg;
}

}  // namespace

Argument Argument::Int(std::string name, int64_t value) {
  return Make(std::move(name), Kind::kInt, &Argument::i, value);
}
Argument Argument::Float(std::string name, float value) {
  return Make(std::move(name), Kind::kFloat, &Argument::f, value);
}
Argument Argument::String(std::string name, std::string value) {
  return Make(std::move(name), Kind::kString, &Argument::s, std::move(value));
}
Argument Argument::Ints(std::string name, std::vector<int64_t> values) {
  return Make(std::move(name), Kind::kInts, &Argument::ints, std::move(values));
}
Argument Argument::Floats(std::string name, std::span<const float> values) {
  return Floats(std::move(name), Tensor::From<float>(values, {std::ssize(values)}));
}
Argument Argument::Floats(std::string name, const Tensor& values) {
  const auto flat = std::make_shared<Tensor>(values.Owned());
  flat->Reinterpret({DType::kFloat, {std::ssize(values.values<float>())}});
  return Make(std::move(name), Kind::kFloats, &Argument::floats, flat);
}
Argument Argument::Strings(std::string name, std::vector<std::string> values) {
  return Make(std::move(name), Kind::kStrings, &Argument::strings, std::move(values));
}
Argument Argument::Net(std::string name, NetSpec net) {
  return Make(std::move(name), Kind::kNet, &Argument::net,
              std::make_shared<NetSpec>(std::move(net)));
}

const Argument* OpSpec::FindArg(std::string_view arg_name) const {
  const auto found = std::ranges::find(args, arg_name, &Argument::name);
  return found != args.end() ? &*found : nullptr;
}

void OpSpec::SetArg(Argument arg) {
  std::erase_if(args, [&](const Argument& old) { return old.name == arg.name; });
  args.push_back(std::move(arg));
}

}  // namespace doppio
