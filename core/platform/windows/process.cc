#include <windows.h>

// This one needs windows.h before it.
#include <shellapi.h>

#include <algorithm>

#include "core/platform/file.h"
#include "core/platform/platform.h"
#include "core/platform/windows/wide_text.h"
#include "doppio/error.h"

namespace doppio::platform {

int64_t MemoryAvailable() {
  MEMORYSTATUSEX memory = {};
  memory.dwLength = sizeof(memory);
  uint64_t bytes = GlobalMemoryStatusEx(&memory) ? memory.ullTotalPhys : INT64_MAX;
  JOBOBJECT_EXTENDED_LIMIT_INFORMATION job = {};  // A container's limits are on its job object.
  if (QueryInformationJobObject(nullptr, JobObjectExtendedLimitInformation, &job, sizeof(job),
                                nullptr)) {
    const DWORD limits = job.BasicLimitInformation.LimitFlags;
    if (limits & JOB_OBJECT_LIMIT_JOB_MEMORY) bytes = std::min<uint64_t>(bytes, job.JobMemoryLimit);
    if (limits & JOB_OBJECT_LIMIT_PROCESS_MEMORY) {
      bytes = std::min<uint64_t>(bytes, job.ProcessMemoryLimit);
    }
  }
  return static_cast<int64_t>(bytes);
}

// Large pages need a privilege that ordinary accounts lack.
void* AllocatePages(size_t bytes) {
  return VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

void FreePages(void* pages, size_t) { VirtualFree(pages, 0, MEM_RELEASE); }

void PreferHugePages(const void*, size_t) {}

void GrowHeapInHugePages() {}

void* LoadPlugin(const std::string& path) {
  const std::wstring file = WidePath(path);
  // The flag makes Windows look beside the plugin for the libraries that it needs.
  const HMODULE library = LoadLibraryExW(file.c_str(), nullptr, LOAD_WITH_ALTERED_SEARCH_PATH);
  if (library != nullptr) return library;
  const std::string reason = LastFailure();
  FailAs(ErrorKind::kIo, "cannot load the plugin ", path, ": ", reason);
}

AnyFunction FindFunction(void* library, const char* name) {
  return reinterpret_cast<AnyFunction>(GetProcAddress(static_cast<HMODULE>(library), name));
}

// `argv` is in the legacy code page, so it has lost all characters outside that page.
std::vector<std::string> Utf8Arguments(int, char**) {
  int count = 0;
  wchar_t** const wide = CommandLineToArgvW(GetCommandLineW(), &count);
  DOPPIO_CHECK(wide != nullptr, "cannot read the command line: ", LastFailure());
  std::vector<std::string> arguments;
  for (const wchar_t* argument : std::span(wide, count)) arguments.push_back(Narrow(argument));
  LocalFree(wide);
  return arguments;
}

bool StandardErrorIsTerminal() {
  DWORD mode = 0;
  return GetConsoleMode(GetStdHandle(STD_ERROR_HANDLE), &mode) != 0;
}

}  // namespace doppio::platform
