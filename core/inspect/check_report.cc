#include "core/inspect/check_report.h"

#include <algorithm>
#include <map>
#include <span>
#include <utility>

#include "core/inspect/formatting.h"
#include "core/io/paths.h"
#include "core/platform/platform.h"

namespace doppio {
namespace {

using formatting::Json;
using formatting::JsonList;
using formatting::Padded;
using formatting::Rounded;
using BlobInfo = NetReport::BlobInfo;

// The lines of a text net, to show under messages. A pipe cannot be read again, and so has none.
class SourceLines {
 public:
  explicit SourceLines(const std::string& path) : path_(path) {}

  std::string Excerpt(int line) {
    if (line < 1 || !io::IsFile(path_)) return "";
    if (text_.empty()) text_ = platform::ReadWholeFile(path_);
    const std::string_view text = text_;
    while (std::ssize(starts_) <= line && starts_.back() < text.size()) {
      starts_.push_back(std::min(text.find('\n', starts_.back()), text.size()) + 1);
    }
    if (std::ssize(starts_) <= line) return "";
    constexpr size_t kWidth = 160;
    const size_t size = starts_[line] - starts_[line - 1] - 1;
    std::string shown(text.substr(starts_[line - 1], std::min(size, kWidth)));
    std::ranges::replace_if(shown, [](char c) { return static_cast<unsigned char>(c) < ' '; }, ' ');
    return Text("  ", line, " | ", shown, size > kWidth ? "...\n" : "\n");
  }

 private:
  std::string path_, text_;
  std::vector<size_t> starts_{0};
};

std::string Count(double count, const char* unit) {
  const char* prefix = "";
  for (const char* next : {"k", "M", "G", "T"}) {
    if (count < 1000) break;
    count /= 1000;
    prefix = next;
  }
  const std::string suffix = Text(prefix, unit);
  return Text(Rounded(count, 2), suffix.empty() ? "" : " ", suffix);
}

std::string Describe(const BlobInfo& blob) {
  const std::string ids = blob.spec.ids ? Text(", ids 0 to ", blob.spec.ids->end - 1) : "";
  return Text(Quoted(blob.name), " ", blob.type ? Text(*blob.type, ids) : ToString(blob.spec),
              blob.source.empty() ? "" : ", from " + blob.source);
}

// How many weights come from each file, and from each kind of operator in the init net.
std::string Sources(const std::vector<BlobInfo>& weights) {
  constexpr size_t kMostShown = 4;
  std::map<std::string, std::vector<std::string>> names;
  for (const BlobInfo& weight : weights) names[weight.source].push_back(Quoted(weight.name));
  std::string text;
  for (const auto& [source, all] : names) {
    const std::span shown = std::span(all).first(std::min(all.size(), kMostShown));
    text += Text("  ", all.size(), " from ", source, ": ", Join(shown),
                 shown.size() < all.size() ? ", ...\n" : "\n");
  }
  return text;
}

std::string Section(const char* title, const std::vector<BlobInfo>& blobs, bool verbose) {
  constexpr size_t kMostShown = 20;
  std::string text = Text(title, blobs.empty() ? ": none\n" : ":\n");
  // An input without a type has not been given, and the list goes at least as far as the first.
  const auto missing = std::ranges::find_if(blobs, [](const BlobInfo& blob) { return !blob.type; });
  const size_t shown = std::max(
      kMostShown, missing == blobs.end() ? 0 : static_cast<size_t>(missing - blobs.begin()) + 1);
  for (size_t i = 0; i < blobs.size(); ++i) {
    if (i == shown && !verbose) return Text(text, "  and ", blobs.size() - i, " more\n");
    text += Text("  ", Describe(blobs[i]), '\n');
  }
  return text;
}

// A zoo net repeats one ignored argument on every layer, so each kind of note is shown once.
std::string Problems(const NetReport& report, const std::string& path, bool verbose) {
  const auto gist = [](const Problem& note) {
    return note.message.substr(note.message.rfind("): ") + 1);
  };
  std::map<std::string, int> repeats;
  for (const Problem& problem : report.problems) {
    if (problem.kind == Problem::Kind::kNote) ++repeats[gist(problem)];
  }
  SourceLines source(path);
  std::string text;
  for (const Problem& problem : report.problems) {
    if (problem.kind != Problem::Kind::kNote) {
      text += Text("error: ", problem.message, '\n', source.Excerpt(problem.line));
    } else if (const int count = verbose ? 1 : std::exchange(repeats[gist(problem)], 0)) {
      text += Text("note: ", problem.message,
                   count > 1 ? Text(" (and in ", count - 1, " more places)") : "", '\n');
    }
  }
  return text;
}

// "operators 0-3, 7".
std::string Positions(const std::vector<int>& positions) {
  std::vector<std::string> runs;
  for (size_t first = 0, last = 0; first < positions.size(); first = ++last) {
    while (last + 1 < positions.size() && positions[last + 1] == positions[last] + 1) ++last;
    runs.push_back(Text(positions[first], last > first ? Text('-', positions[last]) : ""));
  }
  return Text(positions.size() == 1 ? "operator " : "operators ", Join(runs));
}

// With a backend: each partition's operators, and why the others stay.
std::string Partitions(const NetReport& report) {
  std::map<int, std::vector<int>> partitions;
  std::map<std::pair<std::string, std::string>, std::vector<int>> staying;
  for (const NetReport::OperatorInfo& op : report.operators) {
    if (op.partition >= 0) {
      partitions[op.partition].push_back(op.origin.position);
    } else if (!op.why_it_stays.empty()) {
      staying[{op.origin.type, op.why_it_stays}].push_back(op.origin.position);
    }
  }
  if (partitions.empty() && staying.empty()) return "";
  std::string text = partitions.empty() ? "Partitions: none\n" : "Partitions:\n";
  for (const auto& [number, positions] : partitions) {
    text += Text("  ", number, ": ", Positions(positions), '\n');
  }
  if (!staying.empty()) text += "On Doppio:\n";
  for (const auto& [kind, positions] : staying) {
    text += Text("  ", kind.first, " (", Positions(positions), "): ", kind.second, '\n');
  }
  return text;
}

Json JsonBlobs(const std::vector<BlobInfo>& blobs) {
  return JsonList(blobs, [](const BlobInfo& blob) {
    Json json = {{"name", blob.name}};
    if (blob.type) {
      json["dtype"] = ToString(blob.type->dtype);
      json["shape"] = std::vector(blob.type->shape.begin(), blob.type->shape.end());
      json["quantized"] = static_cast<bool>(blob.type->quantization);
    } else if (blob.spec.dtype != DType::kUndefined) {
      json["dtype"] = ToString(blob.spec.dtype);
      json["quantized"] = blob.spec.quantized;
    }
    if (!blob.type && blob.spec.shape) {
      Json& dims = json["shape"] = Json::array();
      for (const int64_t dim : *blob.spec.shape) dims.push_back(dim < 0 ? Json() : Json(dim));
    }
    for (const DType dtype : blob.spec.other_dtypes) {
      if (!blob.type) json["other_dtypes"].push_back(ToString(dtype));
    }
    if (blob.spec.ids) json["id_limit"] = blob.spec.ids->end;
    if (!blob.source.empty()) json["source"] = blob.source;
    return json;
  });
}

}  // namespace

std::string CheckReportText(const NetReport& report, const std::string& path,
                            const std::string& checksums, bool verbose) {
  std::string text =
      Section("Inputs", report.inputs, verbose) + Section("Outputs", report.outputs, verbose);
  if (verbose) {
    text += Section("Weights", report.weights, verbose) + "Operators:\n";
    for (const NetReport::OperatorInfo& op : report.operators) {
      std::vector<std::string> outputs;
      for (const BlobInfo& output : op.outputs) outputs.push_back(Describe(output));
      text += Text("  ", Padded(Text(op.origin.position), 5), Padded(op.origin.type, 24),
                   Join(outputs), '\n');
    }
  }
  const auto amount = [&](double count, const char* unit, const char* suffix) {
    if (!report.complete && count == 0) return std::string("unknown");
    return Text(report.complete ? "" : "at least ", Count(count, unit), suffix);
  };
  text += Text("Operators: ", report.operators.size(), "\nWeights: ", report.weights.size(),
               ", of ", Count(static_cast<double>(report.weight_bytes), "B"),
               checksums.empty() ? "" : "; checksums " + checksums, '\n', Sources(report.weights),
               "Activations: ",
               amount(static_cast<double>(report.peak_activation_bytes), "B", " at the peak"),
               "\nMultiply-adds: ", amount(report.multiply_adds, "", ""), '\n');
  if (std::ranges::any_of(report.inputs, [](const BlobInfo& input) { return !input.type; })) {
    text += "To check all shapes, give the inputs with --input or --input_shapes.\n";
  }
  if (!report.unsupported.empty()) text += Text("Unsupported: ", Join(report.unsupported), '\n');
  return text + Partitions(report) + Problems(report, path, verbose);
}

Json CheckReportJson(const NetReport& report, const std::string& checksums) {
  const auto op = [](const NetReport::OperatorInfo& info) {
    Json json = {{"type", info.origin.type},
                 {"name", info.origin.name},
                 {"outputs", JsonBlobs(info.outputs)},
                 {"multiply_adds", info.multiply_adds}};
    if (info.partition >= 0) json["partition"] = info.partition;
    if (!info.why_it_stays.empty()) json["stays"] = info.why_it_stays;
    return json;
  };
  const auto problem = [](const Problem& found) {
    return Json{{"severity", found.kind == Problem::Kind::kNote ? "note" : "error"},
                {"operator", found.position},
                {"line", found.line},
                {"message", found.message}};
  };
  return {{"ok", report.ok()},
          {"complete", report.complete},
          {"inputs", JsonBlobs(report.inputs)},
          {"outputs", JsonBlobs(report.outputs)},
          {"weights", JsonBlobs(report.weights)},
          {"checksums", checksums},
          {"weight_bytes", report.weight_bytes},
          {"peak_activation_bytes", report.peak_activation_bytes},
          {"multiply_adds", report.multiply_adds},
          {"unsupported", report.unsupported},
          {"problems", JsonList(report.problems, problem)},
          {"operators", JsonList(report.operators, op)}};
}

}  // namespace doppio
