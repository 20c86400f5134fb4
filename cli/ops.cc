#include <cctype>
#include <map>

#include "cli/command.h"
#include "doppio/schema.h"

DEFINE_bool(markdown, false, "Print the operator reference in Markdown.");

namespace doppio::tools {
namespace {

// An input, an output or an argument.
struct Row {
  std::string role, name, type, doc;
};

std::string RoleOf(const char* role, const PortSchema& port) {
  constexpr const char* kCounts[] = {"", " (optional)", "s (1 or more)", "s (0 or more)"};
  return Text(role, kCounts[static_cast<int>(port.count)]);
}

std::vector<Row> RowsOf(const Schema& schema) {
  std::vector<Row> rows;
  for (const PortSchema& port : schema.inputs) {
    rows.push_back({RoleOf("input", port), Text(port.name), Text(port.types), Text(port.doc)});
  }
  for (const PortSchema& port : schema.outputs) {
    rows.push_back({RoleOf("output", port), Text(port.name), "", Text(port.doc)});
  }
  for (const ArgSchema& arg : schema.args) {
    if (arg.codec == nullptr) continue;
    std::string type = arg.choices.empty() ? arg.codec->type_name : Join(arg.choices, " or ");
    const std::string initial = arg.required ? "" : schema.DefaultOf(arg);
    if (!initial.empty()) type += Text(", default ", initial);
    rows.push_back(
        {arg.required ? "argument (required)" : "argument", Text(arg.name), type, Text(arg.doc)});
  }
  return rows;
}

// What there is to say beyond the doc and the rows.
std::vector<std::string> NotesOn(const Schema& schema) {
  std::vector<std::string> notes, pairs, ignored;
  if (!schema.other_names.empty())
    notes.push_back(Text("Also named ", Join(schema.other_names), '.'));
  if ((schema.traits & kNative) != 0) notes.emplace_back("Not in Caffe2.");
  for (const auto& [input, output] : schema.in_place) {
    pairs.push_back(Text(schema.inputs[input].name, " and ", schema.outputs[output].name));
  }
  if (schema.may_overwrite) {
    notes.emplace_back("Any output may have an input's name.");
  } else if (!pairs.empty()) {
    notes.push_back(Text("In place: ", Join(pairs, "; "), '.'));
  }
  for (const ArgSchema& arg : schema.args) {
    if (arg.codec == nullptr) ignored.emplace_back(arg.name);
  }
  if (!ignored.empty()) notes.push_back(Text("Accepted without effect: ", Join(ignored), '.'));
  return notes;
}

std::string AsText(const Schema& schema) {
  std::string text = Text(schema.name, " (", schema.family, ")\n\n", schema.doc, "\n\n");
  for (const Row& row : RowsOf(schema)) {
    text += Text("  ", row.role, ' ', row.name, row.type.empty() ? "" : ": ", row.type, "\n      ",
                 row.doc, '\n');
  }
  const std::vector<std::string> notes = NotesOn(schema);
  return notes.empty() ? text : Text(text, '\n', Join(notes, "\n"), '\n');
}

// Keeps formulas from reading as emphasis, tags or the ends of cells.
std::string Escaped(std::string_view text) {
  std::string escaped;
  bool in_code = false;
  for (const char c : text) {
    if (c == '`') in_code = !in_code;
    if (c == '|' || (!in_code && (c == '*' || c == '<'))) escaped += '\\';
    escaped += c;
  }
  return escaped;
}

std::string AsMarkdown(const Schema& schema) {
  std::vector<std::string> sentences = NotesOn(schema);
  sentences.insert(sentences.begin(), schema.doc);
  std::string text = Text("\n### ", schema.name, "\n\n", Escaped(Join(sentences, " ")),
                          "\n\n| Role | Name | Type | Meaning |\n| --- | --- | --- | --- |\n");
  for (const Row& row : RowsOf(schema)) {
    text += Text("| ", row.role, " | `", row.name, "` | ", Escaped(row.type), " | ",
                 Escaped(row.doc), " |\n");
  }
  return text;
}

using Families = std::map<std::string, std::vector<const Schema*>>;

std::string Reference(const Families& families) {
  std::string index =
      "# Operators\n\n`doppio ops --markdown` writes this page from the operators' "
      "declarations.\n\n"
      "| Family | Operators |\n| --- | --- |\n";
  std::string sections;
  for (const auto& [family, schemas] : families) {
    std::vector<std::string> links;
    sections += Text("\n## The ", family, " family\n");
    for (const Schema* schema : schemas) {
      std::string anchor = schema->name;
      for (char& c : anchor) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
      links.push_back(Text('[', schema->name, "](#", anchor, ')'));
      sections += AsMarkdown(*schema);
    }
    index += Text("| ", family, " | ", Join(links), " |\n");
  }
  return index + sections;
}

std::string Listing(const Families& families) {
  std::string text;
  for (const auto& [family, schemas] : families) {
    text += Text(family, '\n');
    for (const Schema* schema : schemas) {
      const size_t end = schema->doc.find(". ");
      text += Text("  ", Padded(schema->name, 30),
                   schema->doc.substr(0, end == std::string::npos ? end : end + 1), '\n');
    }
  }
  return text;
}

int Ops(Operands operands) {
  if (!operands.empty()) {
    const Schema* schema = FindSchema(operands[0]);
    DOPPIO_CHECK(schema != nullptr && (schema->traits & kInternal) == 0, "there is no operator ",
                 Quoted(operands[0]), Suggestion(operands[0], OperatorNames()));
    Print(FLAGS_markdown ? AsMarkdown(*schema) : AsText(*schema));
    return 0;
  }
  Families families;
  for (const Schema* schema : AllSchemas()) families[schema->family].push_back(schema);
  Print(FLAGS_markdown ? Reference(families) : Listing(families));
  return 0;
}

const bool kRegistered = Register({
    .name = "ops",
    .operands = "[NAME]",
    .summary = "Lists the operators, or describes one.",
    .example = "doppio ops Clip",
    .flags = {"markdown"},
    .run = Ops,
});

}  // namespace
}  // namespace doppio::tools
