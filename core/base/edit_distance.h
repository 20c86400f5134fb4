#pragma once

#include <cstddef>
#include <string_view>

namespace doppio {

// The Damerau-Levenshtein distance: the number of insertions, deletions, replacements and swaps of
// neighbours that turn one name into the other, ignoring case. Any distance above `limit` may be
// reported as limit + 1.
size_t EditDistance(std::string_view a, std::string_view b, size_t limit);

}  // namespace doppio
