#include <algorithm>
#include <iterator>

#include "core/base/error_kind.h"
#include "core/io/net_syntax.h"

// Protobuf keeps a tree of locations for all the text that it parses at once. For a large net that
// tree costs more than the parsing, unless the text comes in parts small enough for the cache.

namespace doppio::io {
namespace {

constexpr size_t kPartBytes = 8192;

// The length of the shortest prefix of at least kPartBytes that ends between two top-level fields.
size_t PartSize(std::string_view text) {
  int depth = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"' || c == '\'') {
      for (++at; at < text.size() && text[at] != c; ++at) at += text[at] == '\\' ? 1 : 0;
    } else if (c == '#') {
      at = std::min(text.find('\n', at), text.size());
    } else if (c == '{' || c == '<' || c == '[') {
      ++depth;
    } else if ((c == '}' || c == '>' || c == ']') && --depth == 0 && at >= kPartBytes) {
      return at + 1;
    }
  }
  return text.size();
}

NetSpec ParsePart(std::string_view text, Provenance from, NetDef& def) {
  Locations locations;
  ParseText(text, from.source, def, &locations);
  from.locations = &locations;
  return ToSpec(def, from);
}

template <class T>
void Append(std::vector<T>& to, std::vector<T>& more) {
  to.insert(to.end(), std::make_move_iterator(more.begin()), std::make_move_iterator(more.end()));
}

// Throws if a part does not parse by itself, or if parts repeat a field that a net has once.
NetSpec ParseInParts(std::string_view text, std::string_view source) {
  NetSpec net{.source = std::string(source)};
  NetDef def;
  Provenance from{source};
  int single_fields = 0;
  while (!text.empty()) {
    const std::string_view part = text.substr(0, PartSize(text));
    NetSpec more = ParsePart(part, from, def);
    const int fields = int{def.has_name()} | int{def.has_type()} << 1 |
                       int{def.has_num_workers()} << 2 | int{def.has_device_option()} << 3;
    DOPPIO_CHECK((single_fields & fields) == 0, "a field is repeated");
    single_fields |= fields;
    net.name += more.name;
    net.type += more.type;
    if (more.random_seed) net.random_seed = more.random_seed;
    Append(net.ops, more.ops);
    Append(net.args, more.args);
    Append(net.external_inputs, more.external_inputs);
    Append(net.external_outputs, more.external_outputs);
    from.lines_before += static_cast<int>(std::ranges::count(part, '\n'));
    text.remove_prefix(part.size());
  }
  return net;
}

}  // namespace

NetSpec ParseTextNet(std::string_view content, std::string_view source) try {
  try {
    return ParseInParts(content, source);
  } catch (const Error&) {
    // Parse the whole text at once, which gives the right message and position.
    NetDef def;
    return ParsePart(content, {source}, def);
  }
} catch (...) {
  RethrowAs(ErrorKind::kInvalidModel);
}

}  // namespace doppio::io
