#include "core/platform/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/xattr.h>
#endif

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstdio>
#include <filesystem>
#include <system_error>
#include <utility>

namespace doppio::platform {
namespace {

namespace fs = std::filesystem;

// Repeats a system call for as long as a signal interrupts it.
template <class Call>
auto Uninterrupted(Call call) {
  while (true) {
    const auto result = call();
    if (result >= 0 || errno != EINTR) return result;
  }
}

int OpenPath(const std::string& path, int flags, mode_t mode = 0) {
  return Uninterrupted([&] { return open(path.c_str(), flags | O_CLOEXEC, mode); });
}

// Whether the path names some process's open descriptor, as /dev/fd/1 and /proc/7/fd/1 do.
bool NamesDescriptor(const fs::path& path) {
  std::error_code ignored;
  const fs::path folder = fs::canonical(path.parent_path(), ignored);
  return folder == "/dev/fd" ||
         (folder.native().starts_with("/proc/") && folder.filename() == "fd");
}

// Follows symbolic links, also to a file that does not exist yet, but stops at a descriptor.
fs::path FollowLinks(fs::path path) {
  constexpr int kMaxLinks = 40;
  for (int links = 0; links < kMaxLinks && !NamesDescriptor(path); ++links) {
    std::error_code not_a_link;
    const fs::path next = fs::read_symlink(path, not_a_link);
    if (not_a_link) break;
    path = path.parent_path() / next;
  }
  return path;
}

// A duplicate of one of our own descriptors shares its position, so `>` and `>>` both work.
int OpenDescriptor(const fs::path& path) {
  std::error_code ignored;
  const std::string name = path.filename();
  int number = -1;
  std::from_chars(name.data(), name.data() + name.size(), number);
  return fs::equivalent(path.parent_path(), "/dev/fd", ignored)
             ? fcntl(number, F_DUPFD_CLOEXEC, 0)
             : OpenPath(path, O_WRONLY | O_APPEND);
}

// A path to an open file, on Linux.
std::string PathOfHandle(intptr_t handle) { return "/proc/self/fd/" + std::to_string(handle); }

// Opens a file that has no name until it is linked, so that a killed process leaves no part of it.
// Returns -1 where the system cannot do that.
int OpenUnnamed([[maybe_unused]] const std::string& folder, [[maybe_unused]] mode_t mode) {
#ifdef O_TMPFILE
  const int handle = OpenPath(folder + ".", O_WRONLY | O_TMPFILE, mode);
  if (handle < 0 || access(PathOfHandle(handle).c_str(), F_OK) == 0) return handle;
  close(handle);
#endif
  return -1;
}

// Copies the owner, group, mode and ACL, as far as this user and the file system allow.
void CopyAccess([[maybe_unused]] const std::string& from, const struct stat& status, int to) {
  const bool same_group = fchown(to, status.st_uid, status.st_gid) == 0 ||
                          fchown(to, static_cast<uid_t>(-1), status.st_gid) == 0;
  // Another group must not gain what only the old one was allowed.
  const mode_t mode = status.st_mode & 0777;
  fchmod(to, same_group ? mode : static_cast<mode_t>(mode & (0707 | mode << 3)));
#ifdef __linux__
  constexpr const char* kAcl = "system.posix_acl_access";
  std::string acl(size_t{1} << 16, '\0');  // The largest extended attribute.
  const auto size = getxattr(from.c_str(), kAcl, acl.data(), acl.size());
  if (size > 0 && same_group) {
    fsetxattr(to, kAcl, acl.data(), static_cast<size_t>(size), 0);
  } else {
    fremovexattr(to, kAcl);  // One inherited from the folder.
  }
#endif
}

// Starts writing the huge page that ends at `end` to the disk, which shortens the final flush.
void StartFlushing([[maybe_unused]] int handle, [[maybe_unused]] uint64_t end) {
#ifdef SYNC_FILE_RANGE_WRITE
  sync_file_range(handle, static_cast<off_t>(end - kHugePageBytes), kHugePageBytes,
                  SYNC_FILE_RANGE_WRITE);
#endif
}

bool FlushToDisk(int handle) {
#ifdef F_FULLFSYNC
  // On macOS, fsync leaves the data in the drive's cache. Not every file system supports this call.
  if (fcntl(handle, F_FULLFSYNC) == 0) return true;
#endif
  return Uninterrupted([&] { return fsync(handle); }) == 0;
}

// Makes a rename durable. Folders that cannot be opened, or do not support it, are no error.
bool FlushFolder(const std::string& folder) {
  const int handle = OpenPath(folder + ".", O_RDONLY);
  if (handle < 0) return true;
  const bool flushed = FlushToDisk(handle) || errno != EIO;
  close(handle);
  return flushed;
}

}  // namespace

std::string LastFailure() { return std::generic_category().message(errno); }

void File::Open(Use use) {
  if (use == Use::kRead) {
    handle_ = OpenPath(path_, O_RDONLY);
    return Check(handle_ != kClosed, "open");
  }
  const fs::path real = FollowLinks(path_);
  struct stat old = {};
  const bool exists = lstat(real.c_str(), &old) == 0;
  if (NamesDescriptor(real)) {
    handle_ = OpenDescriptor(real);
  } else if (exists && !S_ISREG(old.st_mode)) {
    handle_ = OpenPath(path_, O_WRONLY);
  } else {
    target_ = real;
    const mode_t mode = exists ? 0600 : 0666;
    handle_ = OpenUnnamed(TargetFolder(), mode);
    for (bool name_taken = true; handle_ == kClosed && name_taken; name_taken = errno == EEXIST) {
      temporary_ = TemporaryName(getpid());
      handle_ = OpenPath(temporary_, O_WRONLY | O_CREAT | O_EXCL, mode);
    }
  }
  Check(handle_ != kClosed, "write");
  if (exists && !target_.empty()) CopyAccess(target_, old, static_cast<int>(handle_));
}

File::~File() {
  if (handle_ != kClosed) close(static_cast<int>(handle_));
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

File::Status File::CurrentStatus() const {
  struct stat status = {};
  if (fstat(static_cast<int>(handle_), &status) != 0 || !S_ISREG(status.st_mode)) return {};
#ifdef __APPLE__
  const timespec time = status.st_mtimespec;
#else
  const timespec time = status.st_mtim;
#endif
  return {static_cast<uint64_t>(status.st_size),
          static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 + static_cast<uint64_t>(time.tv_nsec)};
}

std::shared_ptr<const void> File::Map() {
  const auto bytes = static_cast<size_t>(size());
  void* const start = mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, static_cast<int>(handle_), 0);
  if (start == MAP_FAILED) return nullptr;
  return {start, [bytes](void* pages) { munmap(pages, bytes); }};
}

size_t File::ReadSome(std::optional<uint64_t> offset, std::span<std::byte> bytes) {
  const auto handle = static_cast<int>(handle_);
  const size_t size = std::min(bytes.size(), kMaxTransfer);
  const auto count = Uninterrupted([&] {
    return offset ? pread(handle, bytes.data(), size, static_cast<off_t>(*offset))
                  : read(handle, bytes.data(), size);
  });
  Check(count >= 0, "read");
  return static_cast<size_t>(count);
}

// Writes end on huge page boundaries, so that the system can cache, and later map, the file in such
// pages.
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

void File::Flush() {
  if (!target_.empty()) Check(FlushToDisk(static_cast<int>(handle_)), "write");
}

void File::Commit() {
  // linkat cannot replace a file, so an unnamed file gets a temporary name first.
  while (!target_.empty() && temporary_.empty()) {
    std::string name = TemporaryName(getpid());
    const bool linked = linkat(AT_FDCWD, PathOfHandle(handle_).c_str(), AT_FDCWD, name.c_str(),
                               AT_SYMLINK_FOLLOW) == 0;
    Check(linked || errno == EEXIST, "write");
    if (linked) temporary_ = std::move(name);
  }
  Check(close(static_cast<int>(std::exchange(handle_, kClosed))) == 0, "write");
  if (target_.empty()) return;
  Check(std::rename(temporary_.c_str(), target_.c_str()) == 0, "replace");
  temporary_.clear();
  Check(FlushFolder(TargetFolder()), "write");
}

}  // namespace doppio::platform
