#include "core/platform/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <system_error>
#include <utility>

namespace doppio::platform {
namespace {

// Repeats a system call for as long as a signal interrupts it.
template <class Call>
auto Uninterrupted(Call call) {
  while (true) {
    const auto result = call();
    if (result >= 0 || errno != EINTR) return result;
  }
}

int Open(const std::string& path, int flags) {
  return Uninterrupted([&] { return open(path.c_str(), flags | O_CLOEXEC, 0666); });
}

// The name of the regular file that `path` leads to, or an empty string.
std::string RegularFileAt(const std::string& path, struct stat& status) {
  const std::unique_ptr<char, void (*)(void*)> name(realpath(path.c_str(), nullptr), std::free);
  return name && stat(name.get(), &status) == 0 && S_ISREG(status.st_mode) ? name.get() : "";
}

// A path to an open file, on Linux.
std::string PathOfHandle(intptr_t handle) { return "/proc/self/fd/" + std::to_string(handle); }

// A file that has no name until it is linked, so that a kill leaves no part of it. Returns -1 where
// the system cannot make one.
int OpenUnnamed([[maybe_unused]] const std::string& folder) {
#ifdef O_TMPFILE
  const int handle = Open(folder + ".", O_WRONLY | O_TMPFILE);
  if (handle < 0 || access(PathOfHandle(handle).c_str(), F_OK) == 0) return handle;
  close(handle);
#endif
  return -1;
}

// Has the disk start on the piece that ends here, which shortens the flush.
void StartFlushing([[maybe_unused]] int handle, [[maybe_unused]] uint64_t end) {
#ifdef SYNC_FILE_RANGE_WRITE
  sync_file_range(handle, static_cast<off_t>(end - kHugePageBytes), kHugePageBytes,
                  SYNC_FILE_RANGE_WRITE);
#endif
}

void ReleasePages(std::span<const std::byte> part) {
  const size_t into_page =
      reinterpret_cast<uintptr_t>(part.data()) % static_cast<size_t>(sysconf(_SC_PAGESIZE));
  madvise(const_cast<std::byte*>(part.data()) - into_page, into_page + part.size(), MADV_DONTNEED);
}

}  // namespace

std::string LastFailure() { return std::generic_category().message(errno); }

File::File(std::string path, Use use) : path_(std::move(path)) {
  if (use == Use::kRead) {
    handle_ = Open(path_, O_RDONLY);
    Check(handle_ != kClosed, "open");
    return;
  }
  struct stat status = {};
  const bool exists = lstat(path_.c_str(), &status) == 0;
  target_ = exists ? RegularFileAt(path_, status) : path_;
  if (target_.empty()) {
    handle_ = Open(path_, O_WRONLY | O_CREAT | O_TRUNC);
  } else if (handle_ = OpenUnnamed(TargetFolder()); handle_ == kClosed) {
    do {
      aside_ = NameAside(getpid());
      handle_ = Open(aside_, O_WRONLY | O_CREAT | O_EXCL);
    } while (handle_ == kClosed && errno == EEXIST);
  }
  Check(handle_ != kClosed, "write");
  // Not every file system has permissions, so a failure to keep them is no error.
  if (exists && !target_.empty()) fchmod(static_cast<int>(handle_), status.st_mode & 0777);
}

File::~File() {
  if (handle_ != kClosed) close(static_cast<int>(handle_));
  if (!aside_.empty()) unlink(aside_.c_str());
}

std::optional<MappedFile> File::Map() {
  struct stat status = {};
  Check(fstat(static_cast<int>(handle_), &status) == 0, "read");
  if (!S_ISREG(status.st_mode) || status.st_size == 0) return std::nullopt;
  const auto size = static_cast<size_t>(status.st_size);
  void* const start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, static_cast<int>(handle_), 0);
  if (start == MAP_FAILED) return std::nullopt;
  return MappedFile{{static_cast<const std::byte*>(start), size},
                    {start, [size](void* pages) { munmap(pages, size); }},
                    ReleasePages};
}

size_t File::ReadSome(std::span<std::byte> bytes) {
  const auto count = Uninterrupted([&] {
    return read(static_cast<int>(handle_), bytes.data(), std::min(bytes.size(), kMaxTransfer));
  });
  Check(count >= 0, "read");
  return static_cast<size_t>(count);
}

// Whole, aligned pieces let the system cache the file in huge pages, which a mapping then gets.
size_t File::WriteSome(std::span<const std::byte> bytes) {
  const size_t size = std::min<size_t>(bytes.size(), kHugePageBytes - written_ % kHugePageBytes);
  const auto count =
      Uninterrupted([&] { return write(static_cast<int>(handle_), bytes.data(), size); });
  Check(count > 0, "write");
  written_ += static_cast<uint64_t>(count);
  if (!target_.empty() && written_ % kHugePageBytes == 0) {
    StartFlushing(static_cast<int>(handle_), written_);
  }
  return static_cast<size_t>(count);
}

void File::Commit() {
  if (!target_.empty()) {
    Check(Uninterrupted([&] { return fsync(static_cast<int>(handle_)); }) == 0, "write");
    // A link cannot take the target's place, so an unnamed file gets a name of its own first.
    while (aside_.empty()) {
      std::string name = NameAside(getpid());
      const bool linked = linkat(AT_FDCWD, PathOfHandle(handle_).c_str(), AT_FDCWD, name.c_str(),
                                 AT_SYMLINK_FOLLOW) == 0;
      Check(linked || errno == EEXIST, "write");
      if (linked) aside_ = std::move(name);
    }
  }
  Check(close(static_cast<int>(std::exchange(handle_, kClosed))) == 0, "write");
  if (aside_.empty()) return;
  Check(std::rename(aside_.c_str(), target_.c_str()) == 0, "replace");
  aside_.clear();
}

}  // namespace doppio::platform
