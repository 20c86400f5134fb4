#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/detail/export.h"

// All that differs between operating systems. Paths are UTF-8. Failures are Errors that name the
// path and the system's reason.

namespace doppio::platform {

// The bytes of memory that this process may use, container limits included.
DOPPIO_API int64_t MemoryAvailable();

// Blocks of at least this size come from AllocatePages, in multiples of it.
inline constexpr size_t kHugePageBytes = size_t{2} << 20;
// Memory straight from the system, in huge pages where it has them. Null if there is none.
void* AllocatePages(size_t bytes);
void FreePages(void* pages, size_t bytes);
// Asks for huge pages in memory from elsewhere, or in a mapped file, before it is first touched.
void PreferHugePages(const void* start, size_t bytes);
// Has the allocator take the main thread's next 128 MB from huge pages, where it can. That spares
// most of the page faults of loading a model. It acts on the whole process, so it is for programs.
DOPPIO_API void GrowHeapInHugePages();

// The content of a file or a pipe. Throws if the file is changed meanwhile.
DOPPIO_API std::string ReadWholeFile(const std::string& path);

// Writes a temporary file, and on Commit flushes it to the disk and renames it over `path`. Until
// then, and after any failure, the old file is intact. The new file gets its owner and permissions.
// A device, a pipe or an open descriptor such as /dev/stdout is written directly.
class DOPPIO_API AtomicFile {
 public:
  explicit AtomicFile(const std::string& path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  // Short writes are buffered, so a failure may show only in a later call.
  void Write(std::span<const std::byte> bytes);
  void Write(std::string_view text) { Write(std::as_bytes(std::span(text))); }
  void Commit();

 private:
  struct Data;
  std::unique_ptr<Data> data_;
};

// Writes a whole file through an AtomicFile.
DOPPIO_API void WriteText(const std::string& path, std::string_view text);

// Calls `write`, and holds back the renames of the AtomicFiles that it commits on this thread until
// it returns. So if it throws, no file is replaced.
DOPPIO_API void WriteAllOrNone(const std::function<void()>& write);

// Loads a shared library for the rest of the process's life, and returns its handle.
DOPPIO_API void* LoadPlugin(const std::string& path);
// Null if the library has no such C function. Cast the result to the function's own type.
using AnyFunction = void (*)();
AnyFunction FindFunction(void* library, const char* name);

// The program's arguments as UTF-8.
DOPPIO_API std::vector<std::string> Utf8Arguments(int argc, char** argv);

DOPPIO_API bool StandardErrorIsTerminal();

}  // namespace doppio::platform
