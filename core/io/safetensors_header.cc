#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>

#include "core/io/file.h"
#include "core/io/safetensors.h"

namespace doppio::io {
namespace {

using Json = nlohmann::json;

constexpr const char* kMetadata = "__metadata__";
// The metadata of a tensor has one of these in front of the tensor's name.
constexpr const char* kQuantKey = "quant:";
constexpr const char* kRowFormatKey = "row_format:";
constexpr const char* kChecksumKey = "xxh3:";

using NamedDType = std::pair<std::string_view, DType>;
constexpr NamedDType kDTypes[] = {
    {"F32", DType::kFloat}, {"F64", DType::kDouble}, {"F16", DType::kHalf},
    {"BOOL", DType::kBool}, {"I8", DType::kInt8},    {"U8", DType::kUint8},
    {"I16", DType::kInt16}, {"U16", DType::kUint16}, {"I32", DType::kInt32},
    {"I64", DType::kInt64}, {"BF16", DType::kFloat},
};

// Stricter than the library's conversion, which would truncate or wrap.
int64_t Integer(const Json& value, int64_t least, int64_t most) {
  DOPPIO_CHECK(value.is_number_integer(), "expected an integer but got a ", value.type_name());
  const auto number = value.get<int64_t>();
  DOPPIO_CHECK(number >= least && number <= most && (number >= 0 || !value.is_number_unsigned()),
               "expected an integer from ", least, " to ", most, " but got ", value.dump());
  return number;
}

int64_t Size(const Json& value) { return Integer(value, 0, std::numeric_limits<int64_t>::max()); }

const Json& List(const Json& object, const char* key) {
  const Json& list = object.at(key);
  DOPPIO_CHECK(list.is_array(), "expected a list for ", key, " but got a ", list.type_name());
  return list;
}

Quantization ParseQuantization(const std::string& text) {
  const Json json = Json::parse(text);
  std::vector<float> scales;
  for (const Json& value : List(json, "scale")) {
    const auto scale = value.get<double>();
    DOPPIO_CHECK(scale > 0 && scale <= std::numeric_limits<float>::max(),
                 "a scale must be a positive float, but is ", scale);
    scales.push_back(static_cast<float>(scale));
  }
  std::vector<int32_t> zero_points;
  for (const Json& value : List(json, "zero_point")) {
    zero_points.push_back(static_cast<int32_t>(Integer(value, INT32_MIN, INT32_MAX)));
  }
  if (const auto axis = json.find("axis"); axis != json.end() && !axis->is_null()) {
    return Quantization::PerChannel(std::move(scales), std::move(zero_points),
                                    static_cast<int>(Integer(*axis, 0, kMaxRank - 1)));
  }
  DOPPIO_CHECK(scales.size() == 1 && zero_points.size() == 1,
               "without an axis there must be one scale and one zero point, but there are ",
               scales.size(), " and ", zero_points.size());
  return Quantization::PerTensor(scales[0], zero_points[0]);
}

std::string FormatQuantization(const Quantization& quantization) {
  Json json;
  Json& scales = json["scale"] = Json::array();
  for (const float scale : quantization.scales()) scales.push_back(double{scale});
  Json& zero_points = json["zero_point"] = Json::array();
  for (const int32_t zero_point : quantization.zero_points()) zero_points.push_back(zero_point);
  json["axis"] = quantization.per_channel() ? Json(quantization.axis()) : Json();
  return json.dump();
}

SafetensorsEntry ParseEntry(const std::string& name, const Json& json, const Json& metadata) {
  const auto& dtype = json.at("dtype").get_ref<const std::string&>();
  SafetensorsEntry entry{name, {}, dtype == "BF16"};
  const Json& offsets = List(json, "data_offsets");
  DOPPIO_CHECK(offsets.size() == 2, "expected 2 data_offsets but got ", offsets.size());
  entry.begin = static_cast<uint64_t>(Size(offsets[0]));
  entry.end = static_cast<uint64_t>(Size(offsets[1]));

  const auto known = std::ranges::find(kDTypes, dtype, &NamedDType::first);
  if (known == std::end(kDTypes)) {
    DOPPIO_CHECK(!dtype.empty(), "its dtype is empty");
    entry.unreadable = dtype.substr(0, 40);
    return entry;
  }
  entry.type.dtype = known->second;
  for (const Json& dim : List(json, "shape")) entry.type.shape.Append(Size(dim));

  const auto note = [&](const char* key) {
    const auto found = metadata.find(key + name);
    return found == metadata.end() ? nullptr : &found->get_ref<const std::string&>();
  };
  if (const std::string* text = note(kQuantKey)) entry.type.quantization = ParseQuantization(*text);
  if (const std::string* text = note(kRowFormatKey)) {
    entry.type.row_format = ParseRowFormat(*text);
  }
  if (const std::string* text = note(kChecksumKey)) entry.checksum = *text;
  return entry;
}

void AddEntry(const SafetensorsEntry& entry, Json& header) {
  DOPPIO_CHECK(entry.name != kMetadata, "safetensors reserves that name");
  Json(entry.name).dump();  // Throws unless it is UTF-8.
  Json& json = header[entry.name];
  json["dtype"] = std::ranges::find(kDTypes, entry.type.dtype, &NamedDType::second)->first;
  Json& shape = json["shape"] = Json::array();
  for (const int64_t dim : entry.type.shape) shape.push_back(dim);
  json["data_offsets"].push_back(entry.begin);
  json["data_offsets"].push_back(entry.end);

  Json& metadata = header[kMetadata];
  metadata[kChecksumKey + entry.name] = entry.checksum;
  if (entry.type.quantization) {
    metadata[kQuantKey + entry.name] = FormatQuantization(entry.type.quantization);
  }
  if (entry.type.row_format != RowFormat::kUnknown) {
    metadata[kRowFormatKey + entry.name] = RowFormatName(entry.type.row_format);
  }
}

// `action`, with the JSON library's exceptions turned into Errors.
template <class F>
auto ThrowingErrors(F action) {
  return [action] {
    try {
      action();
    } catch (const Json::exception& error) {
      const std::string_view message = error.what();
      Fail(message.substr(message.find(' ') + 1, 200));  // Without the exception's identifier.
    }
  };
}

}  // namespace

std::vector<SafetensorsEntry> ParseSafetensorsHeader(std::string_view text, Metadata* others) {
  Json header;
  Within("the header is not valid JSON", ThrowingErrors([&] { header = Json::parse(text); }));
  DOPPIO_CHECK(header.is_object(), "the header is a ", header.type_name(), ", not a JSON object");
  const Json metadata = std::move(header[kMetadata]);
  if (others != nullptr && metadata.is_object()) {
    for (const auto& [key, value] : metadata.get_ref<const Json::object_t&>()) {
      const bool ours = key.starts_with(kQuantKey) || key.starts_with(kRowFormatKey) ||
                        key.starts_with(kChecksumKey);
      if (!ours && value.is_string()) (*others)[key] = value.get<std::string>();
    }
  }
  std::vector<SafetensorsEntry> entries;
  for (const auto& item : header.get_ref<const Json::object_t&>()) {
    if (item.first == kMetadata) continue;
    Within("tensor", item.first, ThrowingErrors([&] {
             entries.push_back(ParseEntry(item.first, item.second, metadata));
           }));
  }
  return entries;
}

std::string FormatSafetensorsHeader(const std::vector<SafetensorsEntry>& entries,
                                    const Metadata& others) {
  Json header = Json::object();
  if (!others.empty()) header[kMetadata] = others;
  for (const SafetensorsEntry& entry : entries) {
    Within("tensor", entry.name, ThrowingErrors([&] { AddEntry(entry, header); }));
  }
  return header.dump();
}

}  // namespace doppio::io
