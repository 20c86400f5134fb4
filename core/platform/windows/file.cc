#include "core/platform/file.h"

#include <windows.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <string_view>
#include <utility>
#include <vector>

#include "core/platform/windows/wide_text.h"
#include "doppio/detail/text.h"

namespace doppio::platform {
namespace {

HANDLE Handle(intptr_t handle) { return reinterpret_cast<HANDLE>(handle); }

// Sharing deletion lets a writer rename a new file over one that is being read.
intptr_t OpenPath(const std::wstring& path, DWORD access, DWORD disposition) {
  return reinterpret_cast<intptr_t>(CreateFileW(path.c_str(), access,
                                                FILE_SHARE_READ | FILE_SHARE_DELETE, nullptr,
                                                disposition, FILE_ATTRIBUTE_NORMAL, nullptr));
}

// Copies the owner, group and ACL, as far as this user and the file system allow.
void CopyAccess(const std::wstring& from, const std::wstring& to) {
  constexpr DWORD kOwner = OWNER_SECURITY_INFORMATION | GROUP_SECURITY_INFORMATION;
  constexpr DWORD kAll = kOwner | DACL_SECURITY_INFORMATION;
  DWORD size = 0;
  GetFileSecurityW(from.c_str(), kAll, nullptr, 0, &size);
  std::vector<std::byte> descriptor(size);
  if (size == 0 || !GetFileSecurityW(from.c_str(), kAll, descriptor.data(), size, &size)) return;
  SetFileSecurityW(to.c_str(), DACL_SECURITY_INFORMATION, descriptor.data());
  SetFileSecurityW(to.c_str(), kOwner, descriptor.data());
}

// Replaces `to` in one step, also while it is open or mapped. Needs Windows 10 and NTFS.
bool RenameAsPosixDoes(HANDLE file, const std::wstring& to) {
  // FileRenameInfoEx and its flags, which older SDKs lack.
  constexpr int kRenameInfoEx = 22;
  constexpr DWORD kFlags = 1 /* replace if exists */ | 2 /* POSIX semantics */;
  const size_t name_bytes = to.size() * sizeof(wchar_t);
  std::vector<std::byte> buffer(sizeof(FILE_RENAME_INFO) + name_bytes);
  std::memcpy(buffer.data(), &kFlags, sizeof kFlags);
  std::memcpy(buffer.data() + offsetof(FILE_RENAME_INFO, FileName), to.data(), name_bytes);
  reinterpret_cast<FILE_RENAME_INFO*>(buffer.data())->FileNameLength =
      static_cast<DWORD>(name_bytes);
  return SetFileInformationByHandle(file, static_cast<FILE_INFO_BY_HANDLE_CLASS>(kRenameInfoEx),
                                    buffer.data(), static_cast<DWORD>(buffer.size())) != 0;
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

void File::Open(Use use) {
  const std::wstring name = WidePath(path_);
  if (use == Use::kRead) {
    handle_ = OpenPath(name, GENERIC_READ, OPEN_EXISTING);
    return Check(handle_ != kClosed, "open");
  }
  // The full names of devices and pipes, such as NUL, all have this prefix.
  if (name.starts_with(LR"(\\.\)")) {
    handle_ = OpenPath(name, GENERIC_WRITE, OPEN_EXISTING);
    return Check(handle_ != kClosed, "write");
  }
  target_ = path_;
  std::wstring temporary;
  do {
    temporary_ = TemporaryName(GetCurrentProcessId());
    temporary = WidePath(temporary_);
    handle_ = OpenPath(temporary, GENERIC_WRITE | DELETE, CREATE_NEW);
  } while (handle_ == kClosed && GetLastError() == ERROR_FILE_EXISTS);
  Check(handle_ != kClosed, "write");
  CopyAccess(name, temporary);
}

File::~File() {
  if (handle_ != kClosed) CloseHandle(Handle(handle_));
  if (!temporary_.empty()) DeleteFileW(WidePath(temporary_).c_str());
}

File::Status File::CurrentStatus() const {
  BY_HANDLE_FILE_INFORMATION info = {};
  if (GetFileType(Handle(handle_)) != FILE_TYPE_DISK ||
      !GetFileInformationByHandle(Handle(handle_), &info)) {
    return {};
  }
  const FILETIME time = info.ftLastWriteTime;
  return {uint64_t{info.nFileSizeHigh} << 32 | info.nFileSizeLow,
          uint64_t{time.dwHighDateTime} << 32 | time.dwLowDateTime};
}

std::shared_ptr<const void> File::Map() {
  const HANDLE mapping = CreateFileMappingW(Handle(handle_), nullptr, PAGE_READONLY, 0, 0, nullptr);
  if (mapping == nullptr) return nullptr;
  void* const start = MapViewOfFile(mapping, FILE_MAP_READ, 0, 0, 0);
  CloseHandle(mapping);  // The view keeps it alive.
  if (start == nullptr) return nullptr;
  return {start, [](void* view) { UnmapViewOfFile(view); }};
}

size_t File::ReadSome(std::optional<uint64_t> offset, std::span<std::byte> bytes) {
  const auto size = static_cast<DWORD>(std::min(bytes.size(), kMaxTransfer));
  OVERLAPPED position = {};
  position.Offset = static_cast<DWORD>(offset.value_or(0));
  position.OffsetHigh = static_cast<DWORD>(offset.value_or(0) >> 32);
  DWORD count = 0;
  // A pipe reports its end as a failure.
  Check(ReadFile(Handle(handle_), bytes.data(), size, &count, offset ? &position : nullptr) ||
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

void File::Flush() {
  if (!target_.empty()) Check(FlushFileBuffers(Handle(handle_)) != 0, "write");
}

void File::Commit() {
  if (!target_.empty() && RenameAsPosixDoes(Handle(handle_), WidePath(target_))) {
    temporary_.clear();
    Flush();
  }
  Check(CloseHandle(Handle(std::exchange(handle_, kClosed))) != 0, "write");
  if (temporary_.empty()) return;
  // On other file systems, a target that is in use cannot be replaced, and stays as it is.
  Check(MoveFileExW(WidePath(temporary_).c_str(), WidePath(target_).c_str(),
                    MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH) != 0,
        "replace");
  temporary_.clear();
}

}  // namespace doppio::platform
