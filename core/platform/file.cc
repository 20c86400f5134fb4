#include "core/platform/file.h"

#include <atomic>
#include <memory>
#include <utility>
#include <vector>

#include "doppio/error.h"

namespace doppio::platform {
namespace {

// The system would stop reading the name at a null, and open some other file.
const std::string& Checked(const std::string& path) {
  DOPPIO_CHECK(!path.empty() && path.find('\0') == std::string::npos, "expected a path, got ",
               Quoted(path));
  return path;
}

}  // namespace

void File::Check(bool succeeded, const char* action) const {
  if (succeeded) return;
  const std::string reason = LastFailure();
  Fail("cannot ", action, " ", path_, ": ", reason);
}

std::string File::TargetFolder() const {
#ifdef _WIN32
  constexpr const char* kSeparators = "/\\:";
#else
  constexpr const char* kSeparators = "/";
#endif
  return target_.substr(0, target_.find_last_of(kSeparators) + 1);
}

std::string File::NameAside(int64_t process) const {
  static std::atomic<uint64_t> names_used = 0;  // A counter only; it orders nothing.
  return Text(TargetFolder(), ".doppio-", process, "-", names_used++, ".tmp");
}

MappedFile MapFile(const std::string& path) {
  File file(Checked(path), File::Use::kRead);
  if (std::optional<MappedFile> mapped = file.Map()) return *std::move(mapped);

  constexpr size_t kChunk = size_t{1} << 16;
  // The vector needs three times its size while it grows, and a device may never end.
  const int64_t limit = MemoryAvailable() / 4;
  const auto content = std::make_shared<std::vector<std::byte>>();
  size_t size = 0;
  while (true) {
    content->resize(size + kChunk);
    const size_t count = file.ReadSome(std::span(*content).subspan(size));
    if (count == 0) return {std::span(*content).first(size), content};
    size += count;
    DOPPIO_CHECK(std::cmp_less_equal(size, limit), "cannot read ", path, ": it exceeds ", limit,
                 " bytes, the most that memory allows for a stream");
  }
}

std::string ReadWholeFile(const std::string& path) { return std::string(MapFile(path).text()); }

struct AtomicFile::Data : File {
  using File::File;

  void WriteAll(std::span<const std::byte> bytes) {
    while (!bytes.empty()) bytes = bytes.subspan(WriteSome(bytes));
  }
  void WriteGathered() {
    WriteAll(gathered);
    gathered.clear();
  }

  std::vector<std::byte> gathered;
};

AtomicFile::AtomicFile(const std::string& path)
    : data_(std::make_unique<Data>(Checked(path), File::Use::kReplace)) {}

AtomicFile::~AtomicFile() = default;

void AtomicFile::Write(std::span<const std::byte> bytes) {
  DOPPIO_CHECK(data_, "cannot write to a file that was committed or has failed");
  // A failure drops the replacement, so that a part of it can never be committed.
  std::unique_ptr<Data> file = std::move(data_);
  constexpr size_t kMostGathered = size_t{1} << 16;
  if (file->gathered.size() + bytes.size() > kMostGathered) file->WriteGathered();
  if (bytes.size() > kMostGathered) {
    file->WriteAll(bytes);
  } else {
    file->gathered.insert(file->gathered.end(), bytes.begin(), bytes.end());
  }
  data_ = std::move(file);
}

void AtomicFile::Commit() {
  DOPPIO_CHECK(data_, "cannot commit a file that was committed or has failed");
  const std::unique_ptr<Data> file = std::move(data_);
  file->WriteGathered();
  file->Commit();
}

void WriteText(const std::string& path, std::string_view text) {
  AtomicFile file(path);
  file.Write(text);
  file.Commit();
}

}  // namespace doppio::platform
