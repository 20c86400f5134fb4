#include "core/platform/cgroup.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdio>
#include <string_view>

namespace doppio::platform {
namespace {

std::string ReadSmallFile(const std::string& path) {
  std::FILE* const file = std::fopen(path.c_str(), "rb");
  if (file == nullptr) return "";
  std::array<char, 8192> text;
  const size_t size = std::fread(text.data(), 1, text.size(), file);
  std::fclose(file);
  return std::string(text.data(), size);
}

// Returns the text before the first `separator`, and removes both from the front.
std::string_view TakeField(std::string_view& text, char separator) {
  const std::string_view field = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(field.size() + 1, text.size()));
  return field;
}

// 0 for "max", and for anything else that is no number.
int64_t Number(std::string_view text) {
  int64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

void LimitCpus(int64_t quota, int64_t period, CgroupLimits& limits) {
  if (quota > 0 && period > 0) limits.cpus = std::min(limits.cpus, (quota - 1) / period + 1);
}

void LimitMemory(const std::string& path, CgroupLimits& limits) {
  const int64_t bytes = Number(ReadSmallFile(path));
  if (bytes > 0) limits.memory_bytes = std::min(limits.memory_bytes, bytes);
}

// Version 2 has one hierarchy, which lists no controllers.
void ApplyGroup(std::string_view controllers, const std::string& folder, CgroupLimits& limits) {
  if (controllers.empty()) {
    const std::string quota_and_period = ReadSmallFile(folder + "/cpu.max");
    std::string_view rest = quota_and_period;
    const int64_t quota = Number(TakeField(rest, ' '));
    LimitCpus(quota, Number(rest), limits);
    LimitMemory(folder + "/memory.max", limits);
  }
  while (!controllers.empty()) {
    const std::string_view controller = TakeField(controllers, ',');
    if (controller == "cpu") {
      LimitCpus(Number(ReadSmallFile(folder + "/cpu.cfs_quota_us")),
                Number(ReadSmallFile(folder + "/cpu.cfs_period_us")), limits);
    } else if (controller == "memory") {
      LimitMemory(folder + "/memory.limit_in_bytes", limits);
    }
  }
}

}  // namespace

CgroupLimits ReadCgroupLimits(const std::string& root) {
  CgroupLimits limits;
  const std::string memberships = ReadSmallFile(root + "/proc/self/cgroup");
  for (std::string_view lines = memberships; !lines.empty();) {
    std::string_view group = TakeField(lines, '\n');  // "NUMBER:CONTROLLERS:/GROUP".
    TakeField(group, ':');
    const std::string_view controllers = TakeField(group, ':');
    const std::string mount = root + "/sys/fs/cgroup/" + std::string(controllers);
    // A container may see its own group at the mount point, whatever the group is called.
    ApplyGroup(controllers, mount, limits);
    for (; group.size() > 1 && group[0] == '/'; group = group.substr(0, group.rfind('/'))) {
      ApplyGroup(controllers, mount + std::string(group), limits);
    }
  }
  return limits;
}

}  // namespace doppio::platform
