#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "core/platform/platform.h"

namespace doppio::platform {

// An open file: the calls that each system supplies, on which MapFile and AtomicFile are built.
class File {
 public:
  enum class Use : uint8_t {
    kRead,
    kReplace,  // Writes go to a new file beside the path, unless that is a device or a pipe.
  };

  File(std::string path, Use use);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  // Removes a replacement that was not committed.
  ~File();

  // Nothing for an empty file, or for one that cannot be mapped.
  std::optional<MappedFile> Map();
  // Both return the number of bytes moved, which may be fewer than asked. Reading 0 means the end.
  size_t ReadSome(std::span<std::byte> bytes);
  size_t WriteSome(std::span<const std::byte> bytes);
  // Flushes and closes the replacement, and renames it over the target.
  void Commit();

 private:
  static constexpr intptr_t kClosed = -1;
  // Within what one system call moves everywhere.
  static constexpr size_t kMaxTransfer = size_t{1} << 30;

  // Unless `succeeded`, throws "cannot ACTION PATH: " and the reason for the system's last failure.
  void Check(bool succeeded, const char* action) const;
  // The target's path up to its name, and a name there that this process has not used before.
  std::string TargetFolder() const;
  std::string NameAside(int64_t process) const;

  std::string path_;
  std::string target_;  // `path_` with links resolved. Empty unless that is being replaced.
  std::string aside_;   // The replacement's own name, while it has one.
  intptr_t handle_ = kClosed;
#ifndef _WIN32
  uint64_t written_ = 0;
#endif
};

// The system's words for this thread's last failure.
std::string LastFailure();

}  // namespace doppio::platform
