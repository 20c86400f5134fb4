#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/tensor.h"

// Nets as plain structs, with the lines that they came from. Everything past the reader uses these,
// so that operators compile without protobuf and large weights are not copied from stage to stage.

namespace doppio {

class NetDef;
class OperatorDef;
struct NetSpec;

// One `arg` of an operator or a net. `kind` says which member holds its value.
struct DOPPIO_API Argument {
  // kEmpty is a name alone, which is how an empty list is written. kOther is a tensor or a list of
  // nets or tensors.
  enum class Kind : uint8_t {
    kEmpty,
    kInt,
    kFloat,
    kString,
    kInts,
    kFloats,
    kStrings,
    kNet,
    kOther
  };

  static Argument Int(std::string name, int64_t value);
  static Argument Float(std::string name, float value);
  static Argument String(std::string name, std::string value);
  static Argument Ints(std::string name, std::vector<int64_t> values);
  static Argument Floats(std::string name, std::span<const float> values);
  static Argument Floats(std::string name, const Tensor& values);  // Shares their memory.
  static Argument Strings(std::string name, std::vector<std::string> values);
  static Argument Net(std::string name, NetSpec net);

  std::string name;
  Kind kind = Kind::kEmpty;
  int line = 0;  // From 1; 0 if unknown.
  int64_t i = 0;
  float f = 0;
  std::string s;  // For kOther, the whole argument in protobuf's binary form.
  std::vector<int64_t> ints;
  std::shared_ptr<const Tensor> floats;  // Of rank 1. A fill operator shares it with its output.
  std::vector<std::string> strings;
  std::shared_ptr<const NetSpec> net;
};

struct DOPPIO_API OpSpec {
  std::string type{};
  std::vector<std::string> inputs{};
  std::vector<std::string> outputs{};
  std::vector<Argument> args{};
  std::string name{};
  std::string engine{};
  std::vector<std::string> control_inputs{};
  std::optional<uint32_t> random_seed{};
  int line = 0;

  // Null if there is none.
  const Argument* FindArg(std::string_view arg_name) const;
  // Adds the argument, or replaces the one of its name.
  void SetArg(Argument arg);
};

struct NetSpec {
  std::string name{};
  std::string type{};
  std::vector<OpSpec> ops{};
  std::vector<Argument> args{};
  std::vector<std::string> external_inputs{};
  std::vector<std::string> external_outputs{};
  std::optional<uint32_t> random_seed{};
  std::string source{};  // The file's name, for messages.
};

// Conversions to and from the protobuf messages of doppio/proto/doppio.pb.h.
DOPPIO_API NetSpec ToSpec(const NetDef& def);
DOPPIO_API OpSpec ToSpec(const OperatorDef& def);
DOPPIO_API NetDef ToProto(const NetSpec& spec);

}  // namespace doppio
