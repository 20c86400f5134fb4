#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <typeinfo>
#include <utility>
#include <vector>

#include "doppio/detail/call.h"
#include "doppio/net_spec.h"

// What an operator's declaration records, and the registry of all declarations.

namespace doppio {

class InferContext;
class OpContext;
class PackContext;
class Setup;
struct Node;

// The types that an input accepts. Combine those of namespace `types` with |.
struct TypeSet {
  uint32_t bits = 0;

  static constexpr TypeSet Plain(DType dtype) { return {1U << static_cast<int>(dtype)}; }
  static constexpr TypeSet Quantized(DType dtype) { return {Plain(dtype).bits << 16}; }
  constexpr TypeSet operator|(TypeSet other) const { return {bits | other.bits}; }
  bool Contains(const TensorType& type) const {
    return (bits & (type.quantization ? Quantized(type.dtype) : Plain(type.dtype)).bits) != 0;
  }
};
DOPPIO_API std::string ToString(TypeSet set);

namespace types {
inline constexpr TypeSet kFloat = TypeSet::Plain(DType::kFloat);
inline constexpr TypeSet kDouble = TypeSet::Plain(DType::kDouble);
inline constexpr TypeSet kHalf = TypeSet::Plain(DType::kHalf);
inline constexpr TypeSet kBool = TypeSet::Plain(DType::kBool);
inline constexpr TypeSet kInt8 = TypeSet::Plain(DType::kInt8);
inline constexpr TypeSet kUint8 = TypeSet::Plain(DType::kUint8);
inline constexpr TypeSet kInt16 = TypeSet::Plain(DType::kInt16);
inline constexpr TypeSet kUint16 = TypeSet::Plain(DType::kUint16);
inline constexpr TypeSet kInt32 = TypeSet::Plain(DType::kInt32);
inline constexpr TypeSet kInt64 = TypeSet::Plain(DType::kInt64);
inline constexpr TypeSet kString = TypeSet::Plain(DType::kString);
inline constexpr TypeSet kQuantizedInt8 = TypeSet::Quantized(DType::kInt8);
inline constexpr TypeSet kQuantizedUint8 = TypeSet::Quantized(DType::kUint8);
inline constexpr TypeSet kQuantizedInt16 = TypeSet::Quantized(DType::kInt16);
inline constexpr TypeSet kQuantizedUint16 = TypeSet::Quantized(DType::kUint16);
inline constexpr TypeSet kQuantizedInt32 = TypeSet::Quantized(DType::kInt32);
inline constexpr TypeSet kObject = TypeSet::Plain(DType::kUndefined);  // A blob that is no tensor.

inline constexpr TypeSet kIndex = kInt32 | kInt64;
inline constexpr TypeSet kInteger = kIndex | kInt8 | kUint8 | kInt16 | kUint16;
inline constexpr TypeSet kFloating = kFloat | kDouble | kHalf;
inline constexpr TypeSet kNumeric = kInteger | kFloating | kBool;
inline constexpr TypeSet kQuantized =
    kQuantizedInt8 | kQuantizedUint8 | kQuantizedInt16 | kQuantizedUint16 | kQuantizedInt32;
inline constexpr TypeSet kTensor = kNumeric | kQuantized | kString;
inline constexpr TypeSet kAnything = kTensor | kObject;
}  // namespace types

// What the planner and the passes must know about an operator beyond its inputs and outputs.
// Combine with |. traits.h has those that carry parameters.
enum Trait : uint32_t {
  // Uses RandomKey, and so is never folded.
  kRandom = 1U << 0,
  // Acts outside its outputs. It is never folded or dropped, and runs after all earlier operators.
  kSideEffects = 1U << 1,
  // Never folded or dropped, and runs in list order among its kind, beside other work.
  kOrdered = 1U << 2,
  // Output 0 is input 0's bytes under the type that Infer gives. The framework provides it, so Run
  // is needed only for further outputs.
  kView = 1U << 3,
  // A view whose two names stay one blob: an update of either in place shows through both.
  kAlias = 1U << 4,
  // Runs nets of its own, and is never folded.
  kNestedNets = 1U << 5,
  // Reads or writes the workspace by names that are unknown until it runs. It runs alone, with all
  // earlier results in the workspace.
  kUnlistedBlobs = 1U << 6,
  // Gives its outputs in Run, with MakeOutput or SetOutput, although Infer knows their types.
  kMakesOutputs = 1U << 7,
  // Copies its inputs into output 0: see PlaceInput.
  kGathersInputs = 1U << 8,
  // Can write output 0 with gaps between rows: see OutputRowStride.
  kStridedOutput = 1U << 9,
  // Not one of Caffe2's, so an argument that it does not declare is an error.
  kNative = 1U << 10,
  // Made by rewrite rules only. Nets cannot name it, and the reference does not list it.
  kInternal = 1U << 11,
  // All inputs have the shape of output 0, each element of which depends only on the inputs'
  // elements at its position. So the operator works in any memory layout.
  kPointwise = 1U << 12,
  // Uses the type of input 0 and never its values, as Shape does. What is computed from such
  // outputs and constants alone, and decides a shape, is computed once, when types are inferred.
  kReadsTypeOnly = 1U << 13,
  // Its nested nets read and write the outer net's blobs by their names, as those of If do.
  kSharesBlobs = 1U << 14,
  // In Pack and Run, subnormal floats count as zero, so that its time does not depend on its data.
  // It is for products and the like; any other operator computes as IEEE 754 says.
  kFlushesSubnormals = 1U << 20,
};

// How an argument of one C++ type is read and shown.
struct ArgCodec {
  const char* type_name;
  void (*read)(const Argument& arg, void* member);
  std::string (*show)(const void* member);  // Empty for an optional that is not set.
};

struct ArgSchema {
  std::string_view name, doc;
  const ArgCodec* codec = nullptr;  // Null for an argument that is accepted and has no effect.
  size_t offset = 0;                // Of the member, in the operator.
  bool required = false;
  std::vector<std::string> choices{};  // For an enumeration, the names of its values from 0 on.
};

// A trait of traits.h, or any other struct, that a declaration states.
struct TraitSchema {
  std::string_view type;  // Its typeid's name, which is the same in a plug-in.
  size_t offset = 0;      // Of the member that states it, in the operator.
  std::function<void(void* member, const Node& node, void* optional_trait)> read;
};

struct PortSchema {
  enum class Count : uint8_t { kOne, kOptional, kOneOrMore, kAny };
  std::string_view name, doc;
  TypeSet types = types::kAnything;
  Count count = Count::kOne;
  bool shape_reads = false;
  bool packed = false;
};

struct DOPPIO_API Schema {
  std::string name;
  std::vector<std::string> other_names;
  std::string family;  // The folder of the declaring source file.
  std::string doc;
  std::vector<PortSchema> inputs, outputs;
  std::vector<ArgSchema> args;
  std::vector<std::pair<int, int>> in_place;  // Input and output ports that may share memory.
  bool may_overwrite = false;                 // Any output may take any input's name.
  uint32_t traits = 0;
  std::vector<TraitSchema> stated_traits;

  // The operator's struct, with its defaults, and its member functions (null where it has none).
  const std::type_info* type = nullptr;
  internal::Box prototype;
  internal::Box (*copy)(const void* op) = nullptr;
  void (*configure)(void* op, Setup& setup) = nullptr;
  void (*validate)(const void* op) = nullptr;
  void (*infer)(const void* op, InferContext& ctx) = nullptr;
  void (*pack)(const void* op, PackContext& ctx) = nullptr;
  void (*run)(const void* op, OpContext& ctx) = nullptr;

  // The port of the i-th input. A port that repeats takes all the rest.
  const PortSchema& InputPort(size_t i) const {
    return inputs[i < inputs.size() ? i : inputs.size() - 1];
  }
  // The argument's default as a user would write it; empty if it has none.
  std::string DefaultOf(const ArgSchema& arg) const;
};

// The registry may be read from any thread once static initialisation, or a plugin's, is over.
// Null if there is no such operator. Throws if two declarations share the name.
DOPPIO_API const Schema* FindSchema(std::string_view name);
// Those that nets can name, sorted by name.
DOPPIO_API std::vector<const Schema*> AllSchemas();
// Every name that nets can use, for suggestions.
DOPPIO_API std::vector<std::string> OperatorNames();

}  // namespace doppio
