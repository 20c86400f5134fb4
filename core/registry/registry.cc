#include <algorithm>
#include <deque>
#include <map>
#include <utility>

#include "doppio/detail/declaration.h"

namespace doppio {
namespace {

struct Registry {
  std::deque<Schema> schemas;
  // Declarations run before main, where an exception would abort. So a mistake in one is kept, and
  // thrown when a net names the operator.
  std::multimap<std::string, const Schema*, std::less<>> by_name;
  std::map<const Schema*, std::string> mistakes;
};

// Never destroyed: a host's threads and static objects may run nets until the process ends.
Registry& TheRegistry() {
  static auto* const registry = new Registry();
  return *registry;
}

std::string FolderOf(std::string_view file) {
  constexpr const char* kSeparators = "/\\";
  const size_t end = file.find_last_of(kSeparators);
  if (end == std::string_view::npos) return "custom";
  file = file.substr(0, end);
  return std::string(file.substr(file.find_last_of(kSeparators) + 1));
}

int PortNamed(const Schema& schema, const std::vector<PortSchema>& ports, std::string_view name) {
  const auto found = std::ranges::find(ports, name, &PortSchema::name);
  if (found != ports.end()) return static_cast<int>(found - ports.begin());
  TheRegistry().mistakes[&schema] = Text("refers to ", Quoted(name), " before declaring it");
  return -1;
}

size_t OffsetOf(const Schema& schema, const void* member) {
  return static_cast<size_t>(static_cast<const char*>(member) -
                             static_cast<const char*>(schema.prototype.get()));
}

}  // namespace

namespace internal {

Schema& NewSchema(std::string_view name, std::string_view file) {
  Schema& schema = TheRegistry().schemas.emplace_back();
  schema.name = name;
  schema.family = FolderOf(file);
  TheRegistry().by_name.emplace(name, &schema);
  return schema;
}

void AddName(Schema& schema, std::string_view name) {
  schema.other_names.emplace_back(name);
  TheRegistry().by_name.emplace(name, &schema);
}

void AddDoc(Schema& schema, std::string_view doc) {
  if (!schema.doc.empty()) schema.doc += ' ';
  schema.doc += doc;
}

void AddPort(std::vector<PortSchema>& ports, const char* name, TypeSet types,
             PortSchema::Count count, const char* doc) {
  ports.push_back({name, doc, types, count});
}

void AddArg(Schema& schema, const char* name, const ArgCodec* codec, const void* member,
            bool required, const char* doc, std::initializer_list<const char*> choices) {
  schema.args.push_back(
      {name, doc, codec, OffsetOf(schema, member), required, {choices.begin(), choices.end()}});
}

void AddTrait(Schema& schema, const char* type, const void* member,
              decltype(TraitSchema::read) read) {
  schema.stated_traits.push_back({type, OffsetOf(schema, member), std::move(read)});
}

void AddInPlace(Schema& schema, std::string_view input, std::string_view output) {
  schema.in_place.emplace_back(PortNamed(schema, schema.inputs, input),
                               PortNamed(schema, schema.outputs, output));
}

PortSchema& InputNamed(Schema& schema, std::string_view name) {
  const int index = PortNamed(schema, schema.inputs, name);
  return index >= 0 ? schema.inputs[static_cast<size_t>(index)] : schema.inputs.emplace_back();
}

}  // namespace internal

int Setup::Read(std::string name, bool optional) {
  reads_.push_back({std::move(name), optional});
  return static_cast<int>(spec_.inputs.size() + reads_.size()) - 1;
}

int Setup::Write(std::string name) {
  writes_.push_back(std::move(name));
  return static_cast<int>(spec_.outputs.size() + writes_.size()) - 1;
}

std::string ToString(TypeSet set) {
  std::vector<std::string> names;
  const auto take = [&](TypeSet group, const std::string& name) {
    if ((set.bits & group.bits) != group.bits) return;
    set.bits &= ~group.bits;
    names.push_back(name);
  };
  take(types::kAnything, "anything");
  take(types::kTensor, "any tensor");
  take(types::kNumeric, "any numeric type");
  constexpr DType kAll[] = {DType::kFloat, DType::kDouble, DType::kHalf,  DType::kUint8,
                            DType::kInt8,  DType::kUint16, DType::kInt16, DType::kInt32,
                            DType::kInt64, DType::kBool,   DType::kString};
  for (const DType dtype : kAll) take(TypeSet::Plain(dtype), ToString(dtype));
  take(types::kQuantized, "any quantized type");
  for (const DType dtype : kAll) take(TypeSet::Quantized(dtype), Text("quantized ", dtype));
  take(types::kObject, "an object");
  if (names.size() < 2) return Join(names);
  return Text(Join(std::span(names).first(names.size() - 1)), " or ", names.back());
}

std::string Schema::DefaultOf(const ArgSchema& arg) const {
  if (arg.codec == nullptr || arg.required) return "";
  const uint8_t* const member = static_cast<const uint8_t*>(prototype.get()) + arg.offset;
  if (arg.choices.empty()) return arg.codec->show(member);
  return *member < arg.choices.size() ? Quoted(arg.choices[*member]) : "";
}

const Schema* FindSchema(std::string_view name) {
  const Registry& registry = TheRegistry();
  const auto [first, last] = registry.by_name.equal_range(name);
  if (first == last) return nullptr;
  DOPPIO_CHECK(std::next(first) == last, "the operator ", name, " is declared twice, in ",
               first->second->family, " and in ", std::next(first)->second->family);
  const auto mistake = registry.mistakes.find(first->second);
  DOPPIO_CHECK(mistake == registry.mistakes.end(), "the declaration of ", name, " ",
               mistake->second);
  return first->second;
}

std::vector<const Schema*> AllSchemas() {
  std::vector<const Schema*> schemas;
  for (const auto& [name, schema] : TheRegistry().by_name) {
    if (name == schema->name && (schema->traits & kInternal) == 0) schemas.push_back(schema);
  }
  return schemas;
}

std::vector<std::string> OperatorNames() {
  std::vector<std::string> names;
  for (const auto& [name, schema] : TheRegistry().by_name) {
    if ((schema->traits & kInternal) == 0) names.push_back(name);
  }
  return names;
}

}  // namespace doppio
