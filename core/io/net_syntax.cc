#include "core/io/net_syntax.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <algorithm>

#include "core/base/edit_distance.h"
#include "core/base/error_kind.h"
#include "core/cpu/float_mode.h"
#include "core/io/file.h"
#include "core/io/signatures.h"
#include "core/io/wire.h"
#include "doppio/limits.h"

namespace doppio::io {
namespace {

namespace pb = google::protobuf;

constexpr std::string_view kCaffe1 =
    "this is a Caffe 1 file, not a Caffe2 net; translate it with Caffe2's caffe_translator.py";
constexpr std::string_view kOnnx = "this is an ONNX model, not a Caffe2 net";

class FirstError : public pb::io::ErrorCollector {
 public:
#if GOOGLE_PROTOBUF_VERSION >= 4022000
  void RecordError(int line, int column, absl::string_view text) override {
#else
  void AddError(int line, int column, const std::string& text) override {
#endif
    if (!message_.empty()) return;
    line_ = line + 1;
    column_ = column + 1;
    message_ = text;
  }

  int line() const { return line_; }
  int column() const { return column_; }
  const std::string& message() const { return message_; }

 private:
  int line_ = 0, column_ = 0;
  std::string message_;
};

std::string_view WithoutBom(std::string_view text) {
  constexpr std::string_view kBom = "\xef\xbb\xbf";
  return text.starts_with(kBom) ? text.substr(kBom.size()) : text;
}

bool IsControl(char c) { return static_cast<uint8_t>(c) < ' ' && (c < '\t' || c > '\r'); }

bool IsUtf16(std::string_view content) {
  if (content.starts_with("\xff\xfe") || content.starts_with("\xfe\xff")) return true;
  if (content.size() < 8) return false;
  const size_t high = content[0] == 0 ? 0 : 1;
  for (size_t i = 0; i < 8; ++i) {
    if ((content[i] == 0) != (i % 2 == high)) return false;
  }
  return true;
}

// The first field of a text message other than `name`, which every kind of file has.
std::string FirstTextField(std::string_view text) {
  pb::io::ArrayInputStream stream(text.data(), static_cast<int>(text.size()));
  FirstError ignored;
  pb::io::Tokenizer tokens(&stream, &ignored);
  tokens.set_comment_style(pb::io::Tokenizer::SH_COMMENT_STYLE);
  DOPPIO_CHECK(tokens.Next(), "the file is empty, but for spaces or comments");
  DOPPIO_CHECK(tokens.current().text != "{",
               "the file looks like JSON, but a text net is in protobuf's text format");
  do {
    const pb::io::Tokenizer::Token& token = tokens.current();
    if (token.type == pb::io::Tokenizer::TYPE_IDENTIFIER && token.text != "name") return token.text;
  } while (tokens.Next());
  return "";
}

Syntax InspectText(std::string_view text) {
  // Only a line feed ends a comment, which would otherwise swallow the operators after it.
  for (size_t at = text.find('\r'); at < text.size(); at = text.find('\r', at + 1)) {
    DOPPIO_CHECK(at + 1 == text.size() || text[at + 1] == '\n' || text[at + 1] == '\r',
                 "a line ends in a lone carriage return; save the file with LF or CRLF");
  }
  const std::string field = FirstTextField(text);
  for (const std::string_view name : {"layer", "layers", "input", "input_dim", "input_shape",
                                      "force_backward", "net", "train_net", "base_lr"}) {
    DOPPIO_CHECK(field != name, kCaffe1);
  }
  DOPPIO_CHECK(field != "ir_version", kOnnx);
  // A misspelt plan field still makes it a plan, so that the parser suggests the right name.
  const auto is_near = [&](std::string_view name) { return EditDistance(field, name, 2) <= 2; };
  return {.is_text = true, .is_plan = is_near("network") || is_near("execution_step")};
}

bool IsNetField(const WireField& field) {
  return field.number <= NetDef::kPartitionInfoFieldNumber;
}

// Whether the value of a net's field 2 is one of Caffe 1's old layers, whose field 5 is a number.
bool IsCaffe1Layer(Input layer) {
  while (!layer.empty()) {
    const WireField field = TakeField(layer);
    if (field.number == OperatorDef::kArgFieldNumber) return field.type == WireType::kVarint;
  }
  return false;
}

Syntax InspectBinary(Input content) {
  constexpr int kCaffe1LayerField = 100;
  // Field 1 is a number (ir_version) in an ONNX model, and a string (name) in a net.
  DOPPIO_CHECK(content.Peek(1).front() != '\x08', kOnnx);
  Syntax syntax;
  bool caffe1 = false, known = false, first_op = true;
  Within("the file is a truncated or damaged binary net", [&] {
    while (!content.empty()) {
      const WireField field = TakeField(content);
      const bool is_ours = IsNetField(field);
      DOPPIO_CHECK(!is_ours || field.type == (field.number == NetDef::kNumWorkersFieldNumber
                                                  ? WireType::kVarint
                                                  : WireType::kBytes),
                   "field ", field.number, " has the wrong type");
      known |= is_ours;
      caffe1 |= field.IsBytes(kCaffe1LayerField);
      if (field.IsBytes(NetDef::kOpFieldNumber) && std::exchange(first_op, false)) {
        caffe1 |= IsCaffe1Layer(field.value);
      }
      // Field 3 is a plan's step or a net's type. Only a step contains control characters.
      if (field.IsBytes(PlanDef::kExecutionStepFieldNumber)) {
        syntax.is_plan |= std::ranges::any_of(field.value.View(),
                                              [](char c) { return static_cast<uint8_t>(c) < ' '; });
      }
    }
  });
  DOPPIO_CHECK(!caffe1, kCaffe1);
  DOPPIO_CHECK(known, "the file is neither a text nor a binary net");
  return syntax;
}

// Whether `content` is a run of whole binary fields that all pass `accept`.
bool HasOnlyFields(Input content, bool (*accept)(const WireField& field)) {
  try {
    while (!content.empty()) {
      if (!accept(TakeField(content))) return false;
    }
  } catch (const Error&) {
    return false;
  }
  return true;
}

bool IsNameField(const WireField& field) {
  return IsNetField(field) && field.type == WireType::kBytes &&
         field.value.View().find_first_of("\n\"") == std::string_view::npos;
}

bool IsText(const Input& input) {
  // A binary net has control characters among its first tags, unless it has no operators.
  std::string_view content = input.Peek(kSignatureBytes);
  if (std::ranges::none_of(content, IsControl)) content = input.View();
  const auto control = std::ranges::find_if(content, IsControl);
  if (control == content.end()) return !HasOnlyFields(input, IsNameField);
  // Text can have them inside strings, or by accident, and is then recognised by its punctuation.
  const std::string_view before(content.begin(), control),
      start = content.substr(0, kSignatureBytes);
  const bool punctuated = before.find_first_of("{\"") != std::string_view::npos ||
                          start.find(": \"") != std::string_view::npos ||
                          start.find(": '") != std::string_view::npos;
  return punctuated && !HasOnlyFields(input, [](const WireField&) { return true; });
}

// Rewords protobuf's message where it hides the cause, and adds a suggestion to its
// `Message type "T" has no field named "F".`
std::string Explain(std::string message) {
  if (message.ends_with('.')) message.pop_back();
  if (message.starts_with("Interpreting non ascii")) {
    return "a character outside quotes is not ASCII; look for curly quotes, dashes or no-break "
           "spaces";
  }
  if (message.ends_with("got: /")) return message + "; a comment starts with #";
  constexpr std::string_view kBefore = "Message type \"", kBetween = "\" has no field named \"";
  const size_t between = message.find(kBetween);
  if (!message.starts_with(kBefore) || between == std::string::npos) return message;
  const pb::Descriptor* type = pb::DescriptorPool::generated_pool()->FindMessageTypeByName(
      message.substr(kBefore.size(), between - kBefore.size()));
  if (type == nullptr) return message;
  std::string name = message.substr(between + kBetween.size());
  name.pop_back();
  std::vector<std::string> fields;
  for (int i = 0; i < type->field_count(); ++i) fields.emplace_back(type->field(i)->name());
  return Text(type->name(), " has no field ", Quoted(name), Suggestion(name, fields));
}

// Whether a position is on the last line that has any text, or past it.
bool IsAtEnd(std::string_view text, int line) {
  text = text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
  return line > std::ranges::count(text, '\n');
}

Syntax Inspect(const Input& content) {
  const std::string_view start = content.Peek(kSignatureBytes);
  RejectForeignFile(start);
  DOPPIO_CHECK(!IsUtf16(start), "the file is in UTF-16; save it as UTF-8");
  DOPPIO_CHECK(!LooksLikeTensors(start),
               "the file holds tensors, not a net; pass it with --input or --weights");
  CheckNetBytes(content.size());
  return IsText(content) ? InspectText(WithoutBom(content.View())) : InspectBinary(content);
}

}  // namespace

Syntax DetectSyntax(const Input& content, std::string_view source) try {
  return Within(source, [&] { return Inspect(content); });
} catch (...) {
  RethrowAs(ErrorKind::kInvalidModel);
}

void ParseText(std::string_view content, std::string_view source, pb::Message& message,
               Locations* locations) {
  const cpu::FloatMode mode;
  content = WithoutBom(content);
  pb::io::ArrayInputStream stream(content.data(), static_cast<int>(content.size()));
  FirstError error;
  pb::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.WriteLocationsTo(locations);
  // Each nested net adds three messages. The limit is higher than that, so that ToSpec usually
  // reports deep nesting first, with a clearer message.
  parser.SetRecursionLimit(4 * kMaxNesting);
  if (parser.Parse(&stream, &message)) return;
  const bool unclosed = std::ranges::count(content, '{') > std::ranges::count(content, '}');
  Fail(Provenance{.source = source, .line = error.line()}.Position(), Explain(error.message()),
       error.line() > 0 ? Text(" (column ", error.column(), ")") : "",
       unclosed && IsAtEnd(content, error.line())
           ? "; the file is truncated, or a closing brace is missing"
           : "");
}

}  // namespace doppio::io
