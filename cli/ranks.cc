#include "cli/ranks.h"

#include "doppio/detail/text.h"

namespace doppio::tools {
namespace {

constexpr std::string_view kMark = "{rank}";

}  // namespace

std::string ForRank(std::string path) {
  for (size_t at = path.find(kMark); at != std::string::npos; at = path.find(kMark, at)) {
    path.replace(at, kMark.size(), Text(Rank()));
  }
  return path;
}

bool RankWrites(const std::string& path) {
  return Rank() == 0 || path.find(kMark) != std::string::npos;
}

}  // namespace doppio::tools
