#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <typeinfo>
#include <vector>

#include "doppio/schema.h"

namespace doppio {

// An argument that may be an integer, with all 64 bits, or a float.
struct Scalar {
  bool is_integer = false;
  int64_t integer = 0;  // If is_integer.
  double real = 0;      // In either case.
};

// The codec for a member of type T: bool, int64_t, float, Scalar, std::string, a vector of int64_t,
// float or std::string, an optional of those, std::shared_ptr<const NetSpec>, or the argument as it
// came: std::optional<Argument>, or const Argument*, which is good only until Configure returns.
// A number is converted where that is exact, and a single value makes a list of one.
template <class T>
DOPPIO_API const ArgCodec* CodecFor();

// For `void Configure(Setup&)`, which runs once at load, after the arguments are read. It may
// derive members, look at the engine, and name blobs that the operator uses but does not list.
class DOPPIO_API Setup {
 public:
  struct Unlisted {
    std::string name;
    bool optional = false;
  };

  explicit Setup(const OpSpec& spec) : spec_(spec) {}

  const OpSpec& spec() const { return spec_; }
  // Adds an input and returns its index. An optional one that does not exist is an empty blob.
  int Read(std::string name, bool optional = false);
  // Adds an output and returns its index.
  int Write(std::string name);
  // Traits of this one use of the operator, such as those of a nested net.
  void AddTraits(uint32_t traits) { traits_ |= traits; }
  // Something legal that is probably a mistake, for `doppio check` to point out.
  void Note(std::string text) { notes_.push_back(std::move(text)); }

  const std::vector<Unlisted>& reads() const { return reads_; }
  const std::vector<std::string>& writes() const { return writes_; }
  const std::vector<std::string>& notes() const { return notes_; }
  uint32_t traits() const { return traits_; }

 private:
  const OpSpec& spec_;
  std::vector<Unlisted> reads_;
  std::vector<std::string> writes_, notes_;
  uint32_t traits_ = 0;
};

namespace internal {
// The parts of a declaration that do not depend on the operator's type.
DOPPIO_API Schema& NewSchema(std::string_view name, std::string_view file);
DOPPIO_API void AddName(Schema& schema, std::string_view name);
DOPPIO_API void AddDoc(Schema& schema, std::string_view doc);
DOPPIO_API void AddPort(std::vector<PortSchema>& ports, const char* name, TypeSet types,
                        PortSchema::Count count, const char* doc);
DOPPIO_API void AddArg(Schema& schema, const char* name, const ArgCodec* codec, const void* member,
                       bool required, const char* doc,
                       std::initializer_list<const char*> choices = {});
DOPPIO_API void AddTrait(Schema& schema, const char* type, const void* member,
                         decltype(TraitSchema::read) read);
DOPPIO_API void AddInPlace(Schema& schema, std::string_view input, std::string_view output);
DOPPIO_API PortSchema& InputNamed(Schema& schema, std::string_view name);
DOPPIO_API const ArgCodec* ChoiceCodec();
}  // namespace internal

// The fluent part of DOPPIO_OPERATOR. Names and docs must be string literals. T is the operator, or
// a member of it that holds a group of arguments.
template <class T>
class Declaration {
  using Count = PortSchema::Count;
  using Self = const Declaration&;

 public:
  Declaration(Schema& schema, const T& defaults) : schema_(&schema), defaults_(&defaults) {}

  // Further calls add sentences.
  Self Doc(std::string_view doc) const { return internal::AddDoc(*schema_, doc), *this; }
  Self AlsoNamed(const char* name) const { return internal::AddName(*schema_, name), *this; }
  Self Traits(uint32_t traits) const { return schema_->traits |= traits, *this; }

  // `state(T&)` or `state(T&, const Node&)` returns a trait, or an optional one: see traits.h.
  template <class F>
  Self States(F state) const {
    const auto make = [state](void* member, [[maybe_unused]] const Node& node) {
      if constexpr (std::is_invocable_v<F, T&>) {
        return std::optional(state(*static_cast<T*>(member)));
      } else {
        return std::optional(state(*static_cast<T*>(member), node));
      }
    };
    using Optional = std::invoke_result_t<decltype(make), void*, const Node&>;
    internal::AddTrait(*schema_, typeid(typename Optional::value_type).name(), defaults_,
                       [make](void* member, const Node& node, void* trait) {
                         *static_cast<Optional*>(trait) = make(member, node);
                       });
    return *this;
  }

  // The default is the member's initial value.
  template <class M, class Owner>
  Self Arg(const char* name, M Owner::* member, const char* doc) const {
    return internal::AddArg(*schema_, name, CodecFor<M>(), At(member), false, doc), *this;
  }
  template <class M, class Owner>
  Self RequiredArg(const char* name, M Owner::* member, const char* doc) const {
    return internal::AddArg(*schema_, name, CodecFor<M>(), At(member), true, doc), *this;
  }
  // A string that selects a value of a one-byte enumeration, whose values count from 0.
  template <class E, class Owner>
  Self ChoiceArg(const char* name, E Owner::* member, std::initializer_list<const char*> choices,
                 const char* doc) const {
    static_assert(std::is_enum_v<E> && sizeof(E) == 1);
    internal::AddArg(*schema_, name, internal::ChoiceCodec(), At(member), false, doc, choices);
    return *this;
  }
  // An argument that real nets carry and that has no effect on the result.
  Self IgnoredArg(const char* name) const {
    return internal::AddArg(*schema_, name, nullptr, defaults_, false, ""), *this;
  }

  // Ports, in order. Optional ones follow the others, and one that repeats comes last.
  Self Input(const char* name, TypeSet types, const char* doc) const {
    return In(name, types, Count::kOne, doc);
  }
  Self OptionalInput(const char* name, TypeSet types, const char* doc) const {
    return In(name, types, Count::kOptional, doc);
  }
  Self Inputs(const char* name, TypeSet types, const char* doc) const {
    return In(name, types, Count::kOneOrMore, doc);
  }
  Self OptionalInputs(const char* name, TypeSet types, const char* doc) const {
    return In(name, types, Count::kAny, doc);
  }
  Self Output(const char* name, const char* doc) const { return Out(name, Count::kOne, doc); }
  Self OptionalOutput(const char* name, const char* doc) const {
    return Out(name, Count::kOptional, doc);
  }
  Self Outputs(const char* name, const char* doc) const {
    return Out(name, Count::kOneOrMore, doc);
  }
  Self OptionalOutputs(const char* name, const char* doc) const {
    return Out(name, Count::kAny, doc);
  }

  // Infer needs this input's values. Unless they follow from constants and shapes, it is then
  // called on every run.
  Self ShapeReads(const char* input) const {
    return internal::InputNamed(*schema_, input).shape_reads = true, *this;
  }
  // Pack reads this input, and Run does not.
  Self Packs(const char* input) const {
    return internal::InputNamed(*schema_, input).packed = true, *this;
  }

  // A net may give the two one name. They then may share memory if their shapes and element sizes
  // are equal, and Run must cope with that.
  Self AllowInPlace(const char* input, const char* output) const {
    return internal::AddInPlace(*schema_, input, output), *this;
  }
  // A net may give any output the name of any input. Run still sees them in separate memory.
  Self AllowOverwrite() const { return schema_->may_overwrite = true, *this; }

  // Calls `declare(Declaration<T>)`, for what several operators have in common.
  template <class F>
  Self With(const F& declare) const {
    return declare(*this), *this;
  }
  // Calls `declare(Declaration<M>)`, for a group of arguments that lives in a member.
  template <class M, class Owner, class F>
  Self With(M Owner::* member, const F& declare) const {
    return declare(Declaration<M>(*schema_, *At(member))), *this;
  }

 private:
  template <class M, class Owner>
  const M* At(M Owner::* member) const {
    return &(defaults_->*member);
  }
  Self In(const char* name, TypeSet types, Count count, const char* doc) const {
    return internal::AddPort(schema_->inputs, name, types, count, doc), *this;
  }
  Self Out(const char* name, Count count, const char* doc) const {
    return internal::AddPort(schema_->outputs, name, types::kAnything, count, doc), *this;
  }

  Schema* schema_;
  const T* defaults_;
};

// Whether the channels come before or after the spatial dimensions. The batch is first in both.
enum class Order : uint8_t { kNchw, kNhwc };

// Declares the argument `order`, for `.With(DeclareOrder<Op>)`.
template <class Op>
void DeclareOrder(const Declaration<Op>& op) {
  op.ChoiceArg("order", &Op::order, {"NCHW", "NHWC"}, "Channels first or channels last.");
}

// Registers `prototype`'s type as an operator. See operator.h.
template <class Op>
Declaration<Op> Declare(std::string_view name, std::string_view file, const Op& prototype) {
  Schema& schema = internal::NewSchema(name, file);
  schema.type = &typeid(Op);
  schema.copy = [](const void* op) { return internal::Box(new Op(*static_cast<const Op*>(op))); };
  schema.prototype = schema.copy(&prototype);
  if constexpr (requires { &Op::Configure; }) {
    schema.configure = [](void* op, Setup& setup) { static_cast<Op*>(op)->Configure(setup); };
  }
  if constexpr (requires { &Op::Validate; }) {
    schema.validate = [](const void* op) { static_cast<const Op*>(op)->Validate(); };
  }
  if constexpr (requires { &Op::Infer; }) {
    schema.infer = [](const void* op, InferContext& ctx) {
      static_cast<const Op*>(op)->Infer(ctx);
    };
  }
  if constexpr (requires { &Op::Pack; }) {
    schema.pack = [](const void* op, PackContext& ctx) { static_cast<const Op*>(op)->Pack(ctx); };
  }
  if constexpr (requires { &Op::Run; }) {
    schema.run = [](const void* op, OpContext& ctx) { static_cast<const Op*>(op)->Run(ctx); };
  }
  return Declaration<Op>(schema, *static_cast<const Op*>(schema.prototype.get()));
}

}  // namespace doppio
