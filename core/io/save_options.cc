// Matching recurses through a pattern's states, so libstdc++'s limit on them bounds the stack.
#define _GLIBCXX_REGEX_STATE_LIMIT 2000

#include "core/io/save_options.h"

#include <regex>

#include "core/io/file.h"
#include "core/io/net_proto.h"

namespace doppio::io {
namespace {

constexpr size_t kMaxPatternBytes = 500;

// Other standard libraries abort a match that backtracks too much. libstdc++ does not, but it has a
// polynomial-time mode.
#ifdef __GLIBCXX__
constexpr auto kSyntax = std::regex::ECMAScript | std::regex_constants::__polynomial;
#else
constexpr auto kSyntax = std::regex::ECMAScript;
#endif

void Apply(const BlobSerializationOptions& entry, MinidbLayout& layout) {
  // 0 is the default and -1 is one chunk: the reverse of Save's own chunk_size argument.
  const int64_t size = entry.chunk_size();
  DOPPIO_CHECK(size >= -1, "a chunk_size must be -1, 0 or positive, but is ", size);
  if (size != 0) layout.chunk_size = size == -1 ? MinidbLayout::kOneChunk : size;
  layout.bfloat16 = entry.float_format() == BlobSerializationOptions::FLOAT_BFLOAT16;
}

}  // namespace

std::vector<MinidbLayout> ChooseLayouts(std::string_view options,
                                        std::span<const std::string> names, MinidbLayout common) {
  SerializationOptions entries;
  Within("options", [&] { ParseBinary(options, entries); });
  std::vector<MinidbLayout> layouts(names.size(), common);
  std::vector<bool> decided(names.size());
  for (const BlobSerializationOptions& entry : entries.options()) {
    const std::string_view pattern = entry.blob_name_regex();
    DOPPIO_CHECK(pattern.size() <= kMaxPatternBytes, "a blob_name_regex can have at most ",
                 kMaxPatternBytes, " bytes, but has ", pattern.size());
    try {
      const std::regex regex(pattern.begin(), pattern.end(), kSyntax);
      for (size_t i = 0; i < names.size(); ++i) {
        if (decided[i] || !(pattern.empty() || std::regex_match(names[i], regex))) continue;
        decided[i] = true;
        Apply(entry, layouts[i]);
      }
    } catch (const std::regex_error& error) {
      Fail("the blob_name_regex ", Quoted(pattern), " cannot be used: ", error.what());
    }
  }
  return layouts;
}

}  // namespace doppio::io
