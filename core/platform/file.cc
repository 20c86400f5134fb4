#include "core/platform/file.h"

#include <algorithm>
#include <atomic>
#include <memory>
#include <utility>
#include <vector>

#include "core/base/error_kind.h"
#include "doppio/error.h"

namespace doppio::platform {
namespace {

// The files that wait for the end of this thread's WriteAllOrNone, if it is in one.
thread_local std::vector<std::shared_ptr<File>>* held_back = nullptr;

}  // namespace

File::File(std::string path, Use use) : path_(std::move(path)) {
  // The system would stop reading the name at a null, and open some other file.
  DOPPIO_CHECK_AS(kIo, !path_.empty() && path_.find('\0') == std::string::npos,
                  "expected a path, got ", Quoted(path_));
  Open(use);
  if (use == Use::kRead) opened_ = CurrentStatus();
}

void File::Check(bool succeeded, const char* action) const {
  if (succeeded) return;
  const std::string reason = LastFailure();
  FailAs(ErrorKind::kIo, "cannot ", action, " ", path_, ": ", reason);
}

void File::FailAsChanged() const {
  FailAs(ErrorKind::kIo, "cannot read ", path_,
         ": it was changed meanwhile; to update a file in use, rename a new one over it");
}

void File::CheckUnchanged() const {
  if (CurrentStatus() != opened_) FailAsChanged();
}

std::string File::TargetFolder() const {
#ifdef _WIN32
  constexpr const char* kSeparators = "/\\:";
#else
  constexpr const char* kSeparators = "/";
#endif
  return target_.substr(0, target_.find_last_of(kSeparators) + 1);
}

std::string File::TemporaryName(int64_t process) const {
  static std::atomic<uint64_t> names_used = 0;  // A counter only; it orders nothing.
  return Text(TargetFolder(), ".doppio-", process, "-", names_used++, ".tmp");
}

void File::ReadAt(uint64_t offset, std::span<std::byte> bytes) {
  for (size_t done = 0; done < bytes.size();) {
    const size_t count = ReadSome(offset + done, bytes.subspan(done));
    if (count == 0) FailAsChanged();
    done += count;
  }
}

std::string File::ReadToEnd() {
  constexpr size_t kChunk = size_t{1} << 16;
  // A device may never end, and the string needs three times its size while it grows.
  const int64_t limit = MemoryAvailable() / (size() == 0 ? 4 : 1);
  std::string content;
  for (size_t done = 0;;) {
    const size_t expected = std::max<size_t>(done, size());
    if (std::cmp_greater(expected, limit)) {
      FailAs(ErrorKind::kOutOfResources, "cannot read ", path_, ": it exceeds ", limit,
             " bytes, the most that memory allows");
    }
    content.resize(expected + kChunk);
    const size_t count = ReadSome({}, std::as_writable_bytes(std::span(content)).subspan(done));
    done += count;
    if (count > 0) continue;
    content.resize(done);
    return content;
  }
}

std::string ReadWholeFile(const std::string& path) {
  File file(path, File::Use::kRead);
  std::string content = file.ReadToEnd();
  file.CheckUnchanged();
  return content;
}

struct AtomicFile::Data : File {
  using File::File;

  void WriteAll(std::span<const std::byte> bytes) {
    while (!bytes.empty()) bytes = bytes.subspan(WriteSome(bytes));
  }
  void WriteBuffer() {
    WriteAll(buffer);
    buffer.clear();
  }

  std::vector<std::byte> buffer;
};

AtomicFile::AtomicFile(const std::string& path)
    : data_(std::make_unique<Data>(path, File::Use::kReplace)) {}

AtomicFile::~AtomicFile() = default;

void AtomicFile::Write(std::span<const std::byte> bytes) {
  DOPPIO_CHECK(data_, "cannot write to a file that was committed or has failed");
  // A failure drops the temporary file, so that a part of it can never be committed.
  std::unique_ptr<Data> file = std::move(data_);
  constexpr size_t kBufferBytes = size_t{1} << 16;
  if (file->buffer.size() + bytes.size() > kBufferBytes) file->WriteBuffer();
  if (bytes.size() > kBufferBytes) {
    file->WriteAll(bytes);
  } else {
    file->buffer.insert(file->buffer.end(), bytes.begin(), bytes.end());
  }
  data_ = std::move(file);
}

void AtomicFile::Commit() {
  DOPPIO_CHECK(data_, "cannot commit a file that was committed or has failed");
  const std::shared_ptr<Data> file = std::move(data_);
  file->WriteBuffer();
  file->Flush();
  if (held_back != nullptr) return held_back->push_back(file);
  file->Commit();
}

void WriteAllOrNone(const std::function<void()>& write) {
  if (held_back != nullptr) return write();
  std::vector<std::shared_ptr<File>> files;
  held_back = &files;
  try {
    write();
  } catch (...) {
    held_back = nullptr;
    throw;
  }
  held_back = nullptr;
  for (const std::shared_ptr<File>& file : files) file->Commit();
}

void WriteText(const std::string& path, std::string_view text) {
  AtomicFile file(path);
  file.Write(text);
  file.Commit();
}

}  // namespace doppio::platform
