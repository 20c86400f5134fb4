#include "tests/fuzz/call_search.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <iterator>
#include <limits>
#include <optional>
#include <random>
#include <span>
#include <string_view>
#include <utility>

#include "doppio/detail/random_tensor.h"
#include "doppio/doppio.h"
#include "tests/fuzz/targets.h"

namespace doppio::fuzz {
namespace {

using Count = PortSchema::Count;

constexpr int64_t kMostElements = 4096;
constexpr DType kTypes[] = {DType::kFloat, DType::kInt32,  DType::kInt64,
                            DType::kUint8, DType::kBool,   DType::kHalf,
                            DType::kInt8,  DType::kString, DType::kDouble};

const std::vector<std::string> kTypeNames = [] {
  std::vector<std::string> names;
  for (const DType dtype : kTypes) names.push_back(Text(dtype));
  return names;
}();

bool IsDigit(char c) { return c >= '0' && c <= '9'; }

// What a message, or a description, offers to try.
struct Hints {
  explicit Hints(std::string_view text = "") : whole(text) {
    bool open = false, named = false;  // Within brackets; past the first name in quotes.
    for (size_t at = 0; at < text.size();) {
      size_t end = at + 1;
      if (IsDigit(text[at])) {
        int64_t number = 0;
        end = static_cast<size_t>(
            std::from_chars(text.data() + at, text.data() + text.size(), number).ptr - text.data());
        numbers.push_back(number);
        if (open) shapes.back().push_back(number);
      } else if (std::isalpha(static_cast<unsigned char>(text[at])) != 0) {
        end = std::min(text.size(), text.find_first_of(" ,.;:()[]\"`\n=", at));
        words.emplace_back(text.substr(at, end - at));
        if (open) shapes.back().push_back(-1);  // Any size.
        if (open) end = std::min(text.size(), text.find_first_of(",]", at));
        const auto type = std::ranges::find(kTypeNames, words.back());
        if (type != kTypeNames.end()) types.push_back(kTypes[type - kTypeNames.begin()]);
        const bool quoted = at > 0 && text[at - 1] == '"';
        if (quoted ? !std::exchange(named, true) && words.back().starts_with("in")
                   : type == kTypeNames.end() || types.size() == 1) {
          pattern += words.back();
        }
      } else if (text[at] == '[' || text[at] == ']') {
        open = text[at] == '[';
        if (open) shapes.emplace_back();
      }
      at = end;
    }
  }
  bool Names(std::string_view word) const { return std::ranges::count(words, word) > 0; }

  std::string whole;
  std::vector<DType> types;
  std::vector<int64_t> numbers;
  std::vector<std::vector<int64_t>> shapes;
  std::vector<std::string> words;
  std::string pattern;  // Its words, with one type and one input at most, identify the check.
};

// A tensor, by its recipe, or another operator's result.
struct Input {
  TensorType type;
  double low = 1, high = 1;
  bool rising = false;
  std::optional<Blob> given{};

  Blob Make() const {
    if (given) return *given;
    if (type.dtype == DType::kUndefined) return Tensor(DType::kFloat, {0});
    Tensor tensor = type.dtype == DType::kString ? Tensor(type) : RandomTensor(type, 0, 0);
    if (type.dtype == DType::kString) return tensor;
    std::minstd_rand random;
    DispatchNumeric(type.dtype, [&]<class T>(T) {
      double step = 0;
      for (T& element : tensor.mutable_values<T>()) {
        const double value =
            low + (rising ? step++ : (high - low) * static_cast<double>(random() % 64) / 63);
        if constexpr (std::is_same_v<T, Half>) {
          element = ToHalf(static_cast<float>(value));
        } else if constexpr (std::is_floating_point_v<T>) {
          element = static_cast<T>(value);
        } else {
          element = static_cast<T>(static_cast<int64_t>(std::clamp(value, -9.2e18, 9.2e18)));
        }
      }
    });
    return tensor;
  }
};

struct Trial {
  std::vector<Input> inputs;
  std::vector<int> outputs;  // The input whose name each takes, or -1.
  OpSpec op;                 // Its blobs are named when it runs.
  Hints hints;               // From its error.
};

// Letters only, since a message's numbers are not part of its pattern.
std::string NameOf(size_t input) { return "in" + std::string(1, static_cast<char>('A' + input)); }

// Some operators pass arguments on to others without declaring them. Null if none has that name.
const ArgSchema* ArgumentOfAnyOperator(std::string_view name) {
  static const auto args = [] {
    std::map<std::string_view, const ArgSchema*> by_name;
    for (const Schema* schema : AllSchemas()) {
      for (const ArgSchema& arg : schema->args) {
        if (arg.codec != nullptr) by_name.emplace(arg.name, &arg);
      }
    }
    return by_name;
  }();
  const auto found = args.find(name);
  return found != args.end() ? found->second : nullptr;
}

class Searcher {
 public:
  Searcher(const Schema& schema, std::vector<Blob>& results, int trials)
      : schema_(schema), results_(results) {
    std::seed_seq seed(schema.name.begin(), schema.name.end());
    random_.seed(seed);
    random_.discard(static_cast<unsigned>(trials));
  }

  // Returns a valid call, if it finds one.
  std::optional<Trial> Search(int trials) {
    constexpr int kRestartAfter = 500;  // Trials without a new message.
    std::vector<Trial> kept;
    for (int i = 0, stalled = 0; i < trials; ++i, ++stalled) {
      if (stalled == kRestartAfter || i % (4 * kRestartAfter) == 0) kept.clear();
      Trial trial = kept.empty() ? Start() : Parent(kept);
      for (size_t changes = kept.empty() ? 0 : 1 + Below(3) / 2; changes > 0; --changes)
        Change(trial);
      const std::string error = Run(trial, true);
      if (error.empty()) return trial;
      trial.hints = Hints(error);
      errors.try_emplace(trial.hints.pattern, error);
      const auto same = std::ranges::find(kept, trial.hints.pattern,
                                          [](const Trial& other) { return other.hints.pattern; });
      if (same == kept.end()) {
        stalled = 0;
        kept.push_back(std::move(trial));
      } else if (Below(2) == 0) {
        *same = std::move(trial);
      }
    }
    return std::nullopt;
  }

  void Abuse(const Trial& valid) {
    extreme_ = true;
    for (int i = 0; i < 24; ++i) {
      Trial trial = valid;
      trial.hints = Hints();
      for (size_t changes = 1 + Below(2); changes > 0; --changes) Change(trial);
      Run(trial, false);
    }
  }

  std::map<std::string, std::string> errors;  // By pattern.

 private:
  size_t Below(size_t limit) { return random_() % limit; }
  template <class List>
  typename List::value_type Any(const List& list) {
    return list.begin()[static_cast<ptrdiff_t>(Below(list.size()))];
  }
  template <class T>
  T Pick(std::initializer_list<T> choices) {
    return Any(choices);
  }

  // Mostly the latest find. Otherwise any, with a preference for calls of few inputs.
  const Trial& Parent(const std::vector<Trial>& kept) {
    if (Below(2) == 0) return kept.back();
    const Trial &a = kept[Below(kept.size())], &b = kept[Below(kept.size())];
    return a.inputs.size() <= b.inputs.size() ? a : b;
  }

  int64_t Number(const Hints& hints) {
    if (extreme_) {
      return Pick<int64_t>({0, -1, 1, 3, 17, 67, -7, INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN});
    }
    if (!hints.numbers.empty() && Below(2) == 0) return Any(hints.numbers);
    return Pick<int64_t>({0, 1, 1, 2, 3, 4, 5, 8, size_, size_, 2 * size_, 4 * size_, 12});
  }

  void SetShape(Input& input, std::span<const int64_t> dims) const {
    input.given.reset();
    input.type.shape = {};
    for (int64_t size : dims.first(std::min<size_t>(dims.size(), 6))) {
      if (size < (extreme_ ? 0 : 1)) size = size_;
      const bool fits = size <= kMostElements && input.type.size() * size <= kMostElements;
      input.type.shape.Append(fits ? size : 1);
    }
  }

  // Gives the input the first type that the port allows, from position `first` of a list on.
  void SetType(Input& input, const PortSchema& port, size_t first) const {
    input.given.reset();
    for (size_t i = first; i < first + 2 * std::size(kTypes); ++i) {
      TensorType type{kTypes[i / 2 % std::size(kTypes)], input.type.shape};
      if (i % 2 == 1) {
        type.quantization = Quantization::PerTensor(type.dtype == DType::kInt32 ? 0.25f : 0.5f, 0);
      }
      if (port.types.Contains(type)) return static_cast<void>(input.type = type);
    }
  }

  void AddInput(Trial& trial) {
    const PortSchema& port = schema_.InputPort(trial.inputs.size());
    const Hints doc(port.doc);
    Input input;
    SetType(input, port, 0);
    const bool floats = input.type.dtype == DType::kFloat;
    const bool index = (port.types.bits & ~types::kIndex.bits) == 0;
    SetShape(input,
             !doc.shapes.empty() ? Any(doc.shapes) : std::vector<int64_t>(index ? 1 : rank_, -1));
    if (floats) input.low = 0.1;
    if (input.type.dtype == DType::kUndefined && !results_.empty()) input.given = Any(results_);
    trial.inputs.push_back(input);
  }

  Trial Start() {
    size_ = Pick<int64_t>({2, 2, 4, 1, 3});
    rank_ = Pick<size_t>({2, 2, 1, 4, 3});
    const auto needed = [](const PortSchema& port) {
      return port.count == Count::kOne || port.count == Count::kOneOrMore;
    };
    Trial trial{{}, {}, {schema_.name}, Hints()};
    for (auto n = std::ranges::count_if(schema_.inputs, needed); n > 0; --n) AddInput(trial);
    trial.outputs.assign(static_cast<size_t>(std::ranges::count_if(schema_.outputs, needed)), -1);
    for (const ArgSchema& arg : schema_.args) {
      if (arg.required) trial.op.SetArg(NewArgument(arg, trial.hints));
    }
    return trial;
  }

  Argument NewArgument(const ArgSchema& declared, const Hints& hints) {
    const std::string name(declared.name);
    if (!declared.choices.empty()) return Argument::String(name, Any(declared.choices));
    std::string_view kind = declared.codec->type_name;
    if (kind == "any") kind = Pick({"int", "ints", "floats", "string", "strings", "net"});
    const auto word = [&] {
      const Hints doc(declared.doc);
      return !hints.words.empty() && Below(2) == 0 ? Any(hints.words)
             : doc.words.empty() || Below(4) == 0  ? std::string("file")
                                                   : Any(doc.words);
    };
    const auto real = [&] {
      return extreme_ && Below(4) == 0 ? std::numeric_limits<float>::quiet_NaN()
                                       : static_cast<float>(Number(hints)) / Pick({1.0f, 4.0f});
    };
    if (kind == "string") return Argument::String(name, word());
    if (kind == "float") return Argument::Float(name, real());
    if (kind == "0 or 1") return Argument::Int(name, Pick({1, 1, 0}));
    const auto count = static_cast<size_t>(
        Below(2) == 0 ? Pick<int64_t>({1, 2, size_}) : std::clamp<int64_t>(Number(hints), 0, 16));
    if (kind == "strings") return Argument::Strings(name, std::vector<std::string>(count, word()));
    if (kind == "net") {  // One that passes its inputs on.
      NetSpec net;
      for (size_t i = 0; i < count; ++i) net.external_inputs.push_back(Text("v", i));
      if (count > 0)
        net.external_outputs.assign(net.external_inputs.begin() + 1, net.external_inputs.end());
      return Argument::Net(name, std::move(net));
    }
    const int64_t first = Number(hints), step = extreme_ ? 0 : Pick({0, 0, 1});
    if (kind != "ints" && kind != "floats") return Argument::Int(name, first);
    std::vector<int64_t> values;
    for (int64_t i = 0; std::cmp_less(i, count); ++i)
      values.push_back(step == 0 ? first : first % 2 + i);
    if (kind == "ints") return Argument::Ints(name, values);
    std::vector<float> reals;
    for (const int64_t value : values) reals.push_back(static_cast<float>(value));
    return Argument::Floats(name, reals);
  }

  // One of `count` things, and if possible mostly one that the message names.
  template <class F>
  size_t Blamed(size_t count, const F& is_named) {
    size_t choice = Below(count);
    for (size_t i = Below(4) == 0 ? 0 : 3 * count; i > 0 && !is_named(choice); --i)
      choice = Below(count);
    return choice;
  }

  void ChangeArgument(Trial& trial) {
    const ArgSchema& arg = schema_.args[Blamed(
        schema_.args.size(), [&](size_t i) { return trial.hints.Names(schema_.args[i].name); })];
    if (arg.codec != nullptr && (arg.required || Below(4) > 0)) {
      return trial.op.SetArg(NewArgument(arg, trial.hints));
    }
    std::erase_if(trial.op.args,
                  [&](const Argument& given) { return given.name == arg.name && !arg.required; });
  }

  void ChangeInput(Trial& trial) {
    const Hints& hints = trial.hints;
    const size_t i = Blamed(trial.inputs.size(), [&](size_t other) {
      return hints.Names(NameOf(other)) || hints.Names(schema_.InputPort(other).name) ||
             hints.whole.ends_with(Text(trial.inputs[other].type));
    });
    Input& input = trial.inputs[i];
    const Shape other = Any(trial.inputs).type.shape;
    std::vector<int64_t> dims(input.type.shape.begin(), input.type.shape.end());
    if (!hints.types.empty() && Below(2) == 0) {  // Messages say what was expected first.
      const DType wanted = Below(4) > 0 ? hints.types[0] : Any(hints.types);
      return SetType(input, schema_.InputPort(i),
                     2 * static_cast<size_t>(std::ranges::find(kTypes, wanted) - kTypes));
    }
    const size_t kind = Below(input.type.dtype == DType::kUndefined ? 1 : 13);
    if (kind == 0) {
      if (!results_.empty()) input.given = Any(results_);
      return;
    }
    if (kind == 1) {
      const size_t first = Below(18);
      for (size_t j = 0, all = Below(2); j < trial.inputs.size(); ++j) {
        if (j == i || all == 1) SetType(trial.inputs[j], schema_.InputPort(j), first);
      }
      return;
    }
    if (kind == 12) {  // Inputs that are all alike, and all ones, satisfy most checks between them.
      for (Input& each : trial.inputs) {
        if (each.given) continue;
        each = {each.type};
        SetShape(each, dims);
      }
      return;
    }
    if (kind <= 4) {
      input.rising = kind == 2 && !extreme_;
      input.low = kind == 4 || input.rising ? 0 : static_cast<double>(Number(hints));
      input.high = kind == 4 ? static_cast<double>(Number(hints)) : input.low;
      return;
    }
    if (kind <= 6 && !hints.shapes.empty()) {
      dims = Any(hints.shapes);
    } else if (kind == 7) {
      dims.assign(
          other.begin(),
          other.begin() + static_cast<ptrdiff_t>(Below(2) == 0 ? other.dims().size()
                                                               : Below(other.dims().size() + 1)));
    } else if (kind == 8 || dims.empty()) {
      dims.resize(Below(6), size_);
    } else {
      dims[Below(2) == 0 ? dims.size() - 1 : Below(dims.size())] = Number(hints);
    }
    SetShape(input, dims);
  }

  void ChangePorts(Trial& trial) {
    const size_t kind = Below(8);
    if (kind <= 2 && !schema_.inputs.empty() && trial.inputs.size() < 20) {
      for (size_t n = Pick<size_t>({1, 1, 2, 3}); n > 0; --n) AddInput(trial);
    } else if (kind == 3 && !trial.inputs.empty()) {
      trial.inputs.pop_back();
    } else if (kind == 4) {
      trial.outputs.resize(
          Below(2) == 0 ? trial.outputs.size() + 1 : Below(trial.outputs.size() + 4), -1);
    } else if (kind == 5) {
      trial.op.engine = trial.op.engine.empty() ? "DNNLOWP" : "";
    } else if (!trial.outputs.empty() && !trial.inputs.empty()) {
      trial.outputs[Below(trial.outputs.size())] =
          static_cast<int>(Below(trial.inputs.size() + 1)) - 1;
    }
  }

  void Change(Trial& trial) {
    if (schema_.args.empty() && !trial.hints.words.empty() && Below(4) == 0) {
      const ArgSchema* const arg = ArgumentOfAnyOperator(Any(trial.hints.words));
      if (arg != nullptr) return trial.op.SetArg(NewArgument(*arg, trial.hints));
    }
    const size_t kind = Below(8);
    if (kind < 5 && !trial.inputs.empty()) return ChangeInput(trial);
    if (kind < 7 && !schema_.args.empty()) return ChangeArgument(trial);
    ChangePorts(trial);
  }

  // Returns the cause of the error, if there is one.
  std::string Run(const Trial& trial, bool keep_results) {
    static const auto pool = std::make_shared<ThreadPool>(1);
    static const bool show = std::getenv("DOPPIO_FUZZ_SHOW") != nullptr;
    LimitMemory();
    try {
      Workspace workspace({.pool = pool, .seed = 1, .root_folder = ScratchFolder()});
      NetSpec net{.ops = {trial.op}};
      OpSpec& op = net.ops[0];
      std::string shown = op.type;
      for (const Input& input : trial.inputs) {
        const Blob& blob = workspace.CreateBlob(op.inputs.emplace_back(NameOf(op.inputs.size()))) =
            input.Make();
        if (show) shown += Text(" ", blob.Describe(), " of ", input.low, " to ", input.high);
      }
      for (const int input : trial.outputs) {
        op.outputs.push_back(input >= 0 ? NameOf(static_cast<size_t>(input))
                                        : Text("out", op.outputs.size()));
      }
      for (size_t i = 0; show && i < op.args.size(); ++i) {
        shown +=
            Text(" ", op.args[i].name, "=", op.args[i].i, "/", op.args[i].f, "/", op.args[i].ints);
      }
      if (show) std::fprintf(stderr, "%s\n", shown.c_str());
      const Net compiled(net, {.rewrite = false, .pool = pool});
      // Loops that never end are valid nets.
      const auto limit =
          std::chrono::milliseconds((schema_.traits & kNestedNets) != 0 ? 50 : 20000);
      compiled.Run(workspace, {.deadline = std::chrono::steady_clock::now() + limit});
      for (size_t i = 0; keep_results && i < op.outputs.size(); ++i) {
        // Objects and encoded bytes are what no recipe can make.
        const Blob& result = workspace.GetBlob(op.outputs[i]);
        if (!result.is_tensor() || result.tensor().dtype() == DType::kUint8)
          results_.push_back(result);
      }
      return "";
    } catch (const Error& error) {
      const std::string message = error.what();
      const size_t cause = message.find("): ");
      return message.substr(0, message.find("\n  inputs:"))
          .substr(cause != std::string::npos ? cause + 3 : 0);
    }
  }

  const Schema& schema_;
  std::vector<Blob>& results_;
  std::mt19937 random_;
  int64_t size_ = 2;  // Of each axis at first, which satisfies most demands that two be equal.
  size_t rank_ = 2;
  bool extreme_ = false;
};

}  // namespace

bool CallSearch::Fuzz(const Schema& schema, int trials) {
  Searcher searcher(schema, results_[schema.family], trials);
  const std::optional<Trial> valid = searcher.Search(trials);
  if (valid) searcher.Abuse(*valid);
  std::string& errors = errors_[schema.name] = "";
  for (const auto& [pattern, error] : searcher.errors) {
    if (errors.size() < 3000) errors += "\n  " + error;
  }
  return valid.has_value();
}

}  // namespace doppio::fuzz
