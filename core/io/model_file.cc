#include "doppio/model_file.h"

#include <algorithm>

#include "core/cpu/float_mode.h"
#include "core/io/conversion.h"
#include "core/io/file.h"
#include "core/io/minidb.h"
#include "core/io/net_syntax.h"
#include "core/io/onnx_model.h"
#include "core/io/signatures.h"
#include "doppio/tensor_file.h"

namespace doppio {
namespace {

constexpr const char* kMetaNetDefBlob = "!!META_NET_DEF";
constexpr const char* kReaderBlob = "!!PREDICTOR_DBREADER";

// Takes the description of an exported predictor out of its blobs.
MetaNetDef TakeMetaNetDef(BlobMap& blobs) {
  const auto entry = blobs.extract(kMetaNetDefBlob);
  DOPPIO_CHECK(entry && entry.mapped().Holds<std::string>(), "the minidb has no ", kMetaNetDefBlob,
               ", so it holds weights and no net; pass it with --weights");
  MetaNetDef meta;
  io::ParseBinary(entry.mapped().Get<std::string>(), meta);
  return meta;
}

// A predictor that was exported with a name has "_NAME" at the end of its nets' keys.
std::string KeySuffix(const MetaNetDef& meta) {
  constexpr std::string_view kKey = "PREDICT_NET_TYPE";
  std::vector<std::string> keys;
  for (const NetsMap& net : meta.nets()) {
    if (net.key() == kKey) return "";
    if (std::string_view(net.key()).starts_with(kKey)) keys.emplace_back(net.key());
  }
  DOPPIO_CHECK(keys.size() == 1, "expected one ", kKey, " in the exported predictor but got ",
               keys.empty() ? "none" : Join(keys));
  return keys.front().substr(kKey.size());
}

}  // namespace

bool io::IsExportedPredictor(const BlobMap& blobs) { return blobs.contains(kMetaNetDefBlob); }

ModelFile io::SplitExportedPredictor(BlobMap blobs, const std::string& path) {
  ModelFile file{.weights = std::move(blobs)};
  const MetaNetDef meta = TakeMetaNetDef(file.weights);
  const std::string suffix = KeySuffix(meta);
  const auto net = [&](const std::string& key) {
    auto found = std::ranges::find(meta.nets(), key + suffix, &NetsMap::key);
    if (found == meta.nets().end()) found = std::ranges::find(meta.nets(), key, &NetsMap::key);
    return found == meta.nets().end() ? NetSpec() : io::ToSpec(found->value(), {path});
  };
  file.net = net("PREDICT_NET_TYPE");

  file.init_net.source = path;
  for (const char* key : {"GLOBAL_INIT_NET_TYPE", "PREDICT_INIT_NET_TYPE"}) {
    for (OpSpec& op : net(key).ops) {
      // The operator that reads the parameters from this file has nothing left to do.
      if (std::ranges::count(op.inputs, kReaderBlob) == 0)
        file.init_net.ops.push_back(std::move(op));
    }
  }
  for (const BlobsMap& group : meta.blobs()) {
    const std::vector<std::string> names(group.value().begin(), group.value().end());
    const auto is = [&](const char* key) {
      return group.key() == key || group.key() == key + suffix;
    };
    if (is("INPUTS_BLOB_TYPE")) file.inputs = names;
    if (is("OUTPUTS_BLOB_TYPE") && !names.empty()) file.net.external_outputs = names;
    if (!is("PARAMETERS_BLOB_TYPE")) continue;
    for (const std::string& name : names) {
      DOPPIO_CHECK(file.weights.contains(name), "the parameter ", Quoted(name),
                   " is missing; the file may be truncated");
    }
  }
  return file;
}

ModelFile io::ParseModel(const io::Input& input, const std::string& path) {
  if (io::LooksLikeMinidb(input.Peek(io::kSignatureBytes))) {
    return io::Within(path,
                      [&] { return SplitExportedPredictor(io::ParseMinidb(input, {}), path); });
  }
  if (io::LooksLikeOnnx(input.Peek(io::kSignatureBytes))) {
    return io::Within(path, [&] { return io::ParseOnnxModel(input, path); });
  }
  io::Within(path, [&] { io::RejectPyTorchModel(input.Peek(io::kSignatureBytes), path); });
  const io::Syntax syntax = io::DetectSyntax(input, path);
  if (!syntax.is_plan) return {.net = io::ParseNet(input, path, syntax)};

  const auto plan = std::make_shared<PlanDef>();
  const auto locations = std::make_shared<TextLocations>();
  io::ParseMessage(input.View(), path, syntax, *plan, locations.get());
  ModelFile file{.net = {.source = path}, .plan = plan, .plan_locations = locations};
  for (const NetDef& net : plan->network()) {
    for (const auto& name : net.external_output()) file.net.external_outputs.emplace_back(name);
  }
  return file;
}

ModelFile ReadModelFile(const std::string& path) {
  const cpu::FloatMode float_mode;
  return io::ParseFile(path, [&](const io::Input& input) { return io::ParseModel(input, path); });
}

}  // namespace doppio
