#include "core/platform/file.h"

#include <windows.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "core/platform/windows/wide_text.h"
#include "doppio/detail/text.h"

namespace doppio::platform {
namespace {

HANDLE Handle(intptr_t handle) { return reinterpret_cast<HANDLE>(handle); }

// Sharing deletion lets a writer rename a new file over one that is being read.
intptr_t Open(const std::wstring& path, DWORD access, DWORD disposition) {
  return reinterpret_cast<intptr_t>(CreateFileW(path.c_str(), access,
                                                FILE_SHARE_READ | FILE_SHARE_DELETE, nullptr,
                                                disposition, FILE_ATTRIBUTE_NORMAL, nullptr));
}

}  // namespace

std::string LastFailure() {
  const DWORD code = GetLastError();
  std::array<wchar_t, 512> buffer;
  const DWORD size =
      FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS, nullptr, code, 0,
                     buffer.data(), static_cast<DWORD>(buffer.size()), nullptr);
  if (size == 0) return Text("Windows error ", code);
  const std::wstring_view message(buffer.data(), size);
  return Narrow(message.substr(0, message.find_last_not_of(L". \r\n") + 1));
}

File::File(std::string path, Use use) : path_(std::move(path)) {
  std::wstring name = WidePath(path_);
  if (use == Use::kRead) {
    handle_ = Open(name, GENERIC_READ, OPEN_EXISTING);
    Check(handle_ != kClosed, "open");
    return;
  }
  // The full names of devices and pipes, such as NUL, all begin alike.
  if (name.starts_with(LR"(\\.\)")) {
    handle_ = Open(name, GENERIC_WRITE, OPEN_EXISTING);
  } else {
    target_ = path_;
    do {
      aside_ = NameAside(GetCurrentProcessId());
      name = WidePath(aside_);
      handle_ = Open(name, GENERIC_WRITE, CREATE_NEW);
    } while (handle_ == kClosed && GetLastError() == ERROR_FILE_EXISTS);
  }
  Check(handle_ != kClosed, "write");
}

File::~File() {
  if (handle_ != kClosed) CloseHandle(Handle(handle_));
  if (!aside_.empty()) DeleteFileW(WidePath(aside_).c_str());
}

std::optional<MappedFile> File::Map() {
  LARGE_INTEGER size = {};
  if (GetFileType(Handle(handle_)) != FILE_TYPE_DISK) return std::nullopt;
  Check(GetFileSizeEx(Handle(handle_), &size) != 0, "read");
  const HANDLE mapping = CreateFileMappingW(Handle(handle_), nullptr, PAGE_READONLY, 0, 0, nullptr);
  if (mapping == nullptr) return std::nullopt;
  void* const start = MapViewOfFile(mapping, FILE_MAP_READ, 0, 0, 0);
  CloseHandle(mapping);  // The view keeps it alive.
  if (start == nullptr) return std::nullopt;
  return MappedFile{{static_cast<const std::byte*>(start), static_cast<size_t>(size.QuadPart)},
                    {start, [](void* view) { UnmapViewOfFile(view); }}};
}

size_t File::ReadSome(std::span<std::byte> bytes) {
  const auto size = static_cast<DWORD>(std::min(bytes.size(), kMaxTransfer));
  DWORD count = 0;
  // A pipe reports its end as a failure.
  Check(ReadFile(Handle(handle_), bytes.data(), size, &count, nullptr) ||
            GetLastError() == ERROR_BROKEN_PIPE || GetLastError() == ERROR_HANDLE_EOF,
        "read");
  return count;
}

size_t File::WriteSome(std::span<const std::byte> bytes) {
  const auto size = static_cast<DWORD>(std::min(bytes.size(), kMaxTransfer));
  DWORD count = 0;
  Check(WriteFile(Handle(handle_), bytes.data(), size, &count, nullptr) && count > 0, "write");
  return count;
}

void File::Commit() {
  if (!aside_.empty()) Check(FlushFileBuffers(Handle(handle_)) != 0, "write");
  Check(CloseHandle(Handle(std::exchange(handle_, kClosed))) != 0, "write");
  if (aside_.empty()) return;
  const std::wstring from = WidePath(aside_), to = WidePath(target_);
  const auto move = [](const std::wstring& source, const std::wstring& destination) {
    return MoveFileExW(source.c_str(), destination.c_str(),
                       MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH) != 0;
  };
  if (!move(from, to)) {
    // A file that is mapped cannot be overwritten, but it can be renamed out of the way.
    Check((GetFileAttributesW(to.c_str()) & FILE_ATTRIBUTE_DIRECTORY) == 0, "replace");
    const std::wstring old = WidePath(NameAside(GetCurrentProcessId()));
    Check(move(to, old), "replace");
    if (!move(from, to)) {
      const DWORD reason = GetLastError();
      move(old, to);
      SetLastError(reason);
      Check(false, "replace");
    }
    DeleteFileW(old.c_str());
  }
  aside_.clear();
}

}  // namespace doppio::platform
