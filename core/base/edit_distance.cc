#include "core/base/edit_distance.h"

#include <algorithm>
#include <array>
#include <cctype>

namespace doppio {

size_t EditDistance(std::string_view a, std::string_view b, size_t limit) {
  constexpr size_t kLongest = 100;
  if (a.size() < b.size()) std::swap(a, b);
  if (a.size() > kLongest || a.size() - b.size() > limit) return limit + 1;
  const auto same = [&](size_t i, size_t j) {
    return std::tolower(static_cast<unsigned char>(a[i - 1])) ==
           std::tolower(static_cast<unsigned char>(b[j - 1]));
  };
  std::array<std::array<size_t, kLongest + 1>, 3> rows;
  for (size_t i = 0; i <= a.size(); ++i) {
    auto& row = rows[i % 3];
    const auto& above = rows[(i + 2) % 3];
    const auto& two_above = rows[(i + 1) % 3];
    for (size_t j = 0; j <= b.size(); ++j) {
      if (i == 0 || j == 0) {
        row[j] = i + j;
        continue;
      }
      row[j] = std::min({above[j] + 1, row[j - 1] + 1, above[j - 1] + (same(i, j) ? 0 : 1)});
      if (i > 1 && j > 1 && same(i, j - 1) && same(i - 1, j)) {
        row[j] = std::min(row[j], two_above[j - 2] + 1);
      }
    }
  }
  return rows[a.size() % 3][b.size()];
}

}  // namespace doppio
