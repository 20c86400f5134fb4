#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "core/platform/platform.h"

namespace doppio::platform {

// An open file. Its system calls are in posix/file.cc and windows/file.cc.
class DOPPIO_API File {
 public:
  enum class Use : uint8_t {
    kRead,
    kReplace,  // Writes go to a temporary file, unless the path is a device or a pipe.
  };

  File(std::string path, Use use);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  // Removes a temporary file that was not committed.
  ~File();

  // The size when it was opened for reading. 0 for a pipe or a device, which only ReadToEnd reads.
  uint64_t size() const { return opened_.size; }
  void ReadAt(uint64_t offset, std::span<std::byte> bytes);
  std::string ReadToEnd();
  // Throws if something has written to the file since it was opened.
  void CheckUnchanged() const;
  // Maps all size() bytes read-only, for as long as the result lives. Null if that is impossible.
  std::shared_ptr<const void> Map();

  // Returns the number of bytes written, which may be fewer than asked.
  size_t WriteSome(std::span<const std::byte> bytes);
  // Waits until the temporary file is on the disk.
  void Flush();
  // Closes the temporary file, and renames it over the target.
  void Commit();

 private:
  static constexpr intptr_t kClosed = -1;
  // The most bytes that one system call is asked to move.
  static constexpr size_t kMaxTransfer = size_t{1} << 30;

  // All zeros unless it is a regular file.
  struct Status {
    uint64_t size = 0;
    uint64_t modified = 0;
    bool operator==(const Status&) const = default;
  };

  void Open(Use use);
  Status CurrentStatus() const;
  // Reads at the offset or, without one, at the current position. Returns 0 at the end.
  size_t ReadSome(std::optional<uint64_t> offset, std::span<std::byte> bytes);

  // Unless `succeeded`, throws "cannot ACTION PATH: " and the reason for the system's last failure.
  void Check(bool succeeded, const char* action) const;
  [[noreturn]] void FailAsChanged() const;
  // The target's path without its last part.
  std::string TargetFolder() const;
  // A path in that folder which this process has not used before.
  std::string TemporaryName(int64_t process) const;

  std::string path_;
  std::string target_;     // `path_` with links resolved. Empty unless that is being replaced.
  std::string temporary_;  // The temporary file's path, while it has one.
  intptr_t handle_ = kClosed;
  Status opened_;
#ifndef _WIN32
  uint64_t written_ = 0;
#endif
};

// The system's message for this thread's last failure.
std::string LastFailure();

}  // namespace doppio::platform
