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
  } else {
    do {
      aside_ = NameAside(getpid());
      handle_ = Open(aside_, O_WRONLY | O_CREAT | O_EXCL);
    } while (handle_ == kClosed && errno == EEXIST);
  }
  Check(handle_ != kClosed, "write");
  // Not every file system has permissions, so a failure to keep them is no error.
  if (exists && !aside_.empty()) fchmod(static_cast<int>(handle_), status.st_mode & 0777);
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

size_t File::WriteSome(std::span<const std::byte> bytes) {
  const auto count = Uninterrupted([&] {
    return write(static_cast<int>(handle_), bytes.data(), std::min(bytes.size(), kMaxTransfer));
  });
  Check(count > 0, "write");
  return static_cast<size_t>(count);
}

void File::Commit() {
  if (!aside_.empty()) {
    Check(Uninterrupted([&] { return fsync(static_cast<int>(handle_)); }) == 0, "write");
  }
  Check(close(static_cast<int>(std::exchange(handle_, kClosed))) == 0, "write");
  if (aside_.empty()) return;
  Check(std::rename(aside_.c_str(), target_.c_str()) == 0, "replace");
  aside_.clear();
}

}  // namespace doppio::platform
