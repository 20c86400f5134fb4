#include "cli/samples.h"

#include <algorithm>
#include <filesystem>
#include <set>
#include <utility>

#include "cli/command.h"
#include "doppio/tensor_file.h"

namespace doppio::tools {
namespace {

namespace fs = std::filesystem;

fs::path PathOf(const std::string& utf8) { return std::u8string(utf8.begin(), utf8.end()); }
std::string TextOf(const fs::path& path) {
  const std::u8string utf8 = path.u8string();
  return {utf8.begin(), utf8.end()};
}

void ReadItem(const fs::path& path, const std::set<std::string>& read,
              std::vector<TensorMap>& samples) {
  if (!fs::is_directory(path)) {
    const std::string file = TextOf(path);
    samples.push_back(path.extension() == ".npy" ? TensorMap{{"", ReadNpy(file)}}
                                                 : ReadTensors(file));
    return;
  }
  std::set<fs::path> items;
  for (const fs::path& item : fs::directory_iterator(path)) {
    const bool fits =
        item.extension() == ".npy" || item.extension() == ".safetensors" || fs::is_directory(item);
    if (fits && !TextOf(item.filename()).starts_with('.')) items.insert(item);
  }
  DOPPIO_CHECK(!items.empty(), "the folder ", TextOf(path), " has no .npy or .safetensors file");
  const auto is_input = [&](const fs::path& item) {
    return item.extension() == ".npy" && read.contains(TextOf(item.stem()));
  };
  if (std::ranges::none_of(items, is_input)) {
    for (const fs::path& item : items) ReadItem(item, read, samples);
    return;
  }
  TensorMap& request = samples.emplace_back();
  for (const fs::path& item : items) {
    DOPPIO_CHECK(item.extension() == ".npy", TextOf(path),
                 " holds the inputs of one request, and so cannot hold ", TextOf(item.filename()));
    request[TextOf(item.stem())] = ReadNpy(TextOf(item));
  }
}

// The blobs that the net reads before it writes them.
std::set<std::string> ReadFirst(const NetSpec& net) {
  std::set<std::string> read(net.external_inputs.begin(), net.external_inputs.end()), written;
  for (const OpSpec& op : net.ops) {
    for (const std::string& name : op.inputs) {
      if (!written.contains(name)) read.insert(name);
    }
    written.insert(op.outputs.begin(), op.outputs.end());
  }
  // Exporters number their blobs, and users their samples.
  std::erase_if(read, [](const std::string& name) {
    return name.find_first_not_of("0123456789") == std::string::npos;
  });
  return read;
}

}  // namespace

std::vector<TensorMap> ReadSamples(const std::string& list, const NetSpec& net) try {
  const std::set<std::string> read = ReadFirst(net);
  std::vector<TensorMap> samples;
  bool open = false;  // Whether the last request may take more inputs.
  for (const std::string& item : SplitList(list)) {
    const size_t equals = fs::exists(PathOf(item)) ? std::string::npos : item.find('=');
    if (equals == std::string::npos) {
      ReadItem(PathOf(item), read, samples);
    } else {
      const std::string name = item.substr(0, equals);
      if (!open || samples.back().contains(name)) samples.emplace_back();
      samples.back()[name] = ReadNpy(item.substr(equals + 1));
    }
    open = equals != std::string::npos;
  }
  return samples;
} catch (const fs::filesystem_error& error) {
  Fail("cannot read ", TextOf(error.path1()), ": ", error.code().message());
}

void NameSamples(std::vector<TensorMap>& samples, const Model& model,
                 const PredictorOptions& options) {
  std::vector<std::string> inputs;
  for (TensorMap& sample : samples) {
    auto unnamed = sample.extract("");
    if (!unnamed) continue;
    if (inputs.empty()) inputs = Predictor(model, options).inputs();
    DOPPIO_CHECK(inputs.size() == 1,
                 "a .npy file alone is a request only if the net has one input, but it has ",
                 inputs.size(), " (", Join(inputs),
                 "); put each request in a folder of NAME.npy files");
    sample[inputs[0]] = std::move(unnamed.mapped());
  }
}

}  // namespace doppio::tools
