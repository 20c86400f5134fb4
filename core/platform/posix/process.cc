#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "core/platform/cgroup.h"
#include "core/platform/platform.h"
#include "doppio/error.h"

namespace doppio::platform {
namespace {

const CgroupLimits& ContainerLimits() {
  static const CgroupLimits limits = ReadCgroupLimits("");
  return limits;
}

size_t BytesToHugePage(const void* from) {
  return (0 - reinterpret_cast<uintptr_t>(from)) % kHugePageBytes;
}

}  // namespace

int64_t MemoryAvailable() {
  int64_t bytes = ContainerLimits().memory_bytes;
  const int64_t pages = sysconf(_SC_PHYS_PAGES);
  if (pages > 0) bytes = std::min<int64_t>(bytes, pages * sysconf(_SC_PAGESIZE));
  rlimit address_space = {};
  if (getrlimit(RLIMIT_AS, &address_space) == 0 && std::cmp_less(address_space.rlim_cur, bytes)) {
    bytes = static_cast<int64_t>(address_space.rlim_cur);
  }
  return bytes;
}

void* AllocatePages(size_t bytes) {
  if (bytes > SIZE_MAX - kHugePageBytes) return nullptr;
  // Only aligned ranges get huge pages, so take one page more and give back both ends.
  void* const block = mmap(nullptr, bytes + kHugePageBytes, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (block == MAP_FAILED) return nullptr;
  const size_t lead = BytesToHugePage(block);
  std::byte* const pages = static_cast<std::byte*>(block) + lead;
  if (lead != 0) munmap(block, lead);
  munmap(pages + bytes, kHugePageBytes - lead);
  PreferHugePages(pages, bytes);
  return pages;
}

void FreePages(void* pages, size_t bytes) { munmap(pages, bytes); }

void PreferHugePages([[maybe_unused]] const void* start, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  const size_t lead = BytesToHugePage(start);
  if (bytes < lead + kHugePageBytes) return;
  madvise(static_cast<char*>(const_cast<void*>(start)) + lead,
          (bytes - lead) / kHugePageBytes * kHugePageBytes, MADV_HUGEPAGE);
#endif
}

void GrowHeapInHugePages() {
#if defined(__GLIBC__) && defined(MADV_HUGEPAGE)
  constexpr int kBytes = 128 << 20, kUsualPad = 128 << 10, kLargestFromHeap = 32 << 20;
  if (MemoryAvailable() / 8 < kBytes) return;
  mallopt(M_MMAP_THRESHOLD, kLargestFromHeap);
  mallopt(M_TRIM_THRESHOLD, 2 * kBytes);
  // Allocate more than the heap has free, so that glibc grows it by M_TOP_PAD. Those pages stay
  // untouched until they are used.
  mallopt(M_TOP_PAD, kBytes);
  const auto* const old_end = static_cast<char*>(sbrk(0));
  void* volatile const block = std::malloc(kHugePageBytes);
  PreferHugePages(old_end, static_cast<size_t>(static_cast<char*>(sbrk(0)) - old_end));
  std::free(block);
  mallopt(M_TOP_PAD, kUsualPad);
#endif
}

void* LoadPlugin(const std::string& path) {
  // Without a slash, dlopen would search the system's folders and not the current one.
  const std::string file = path.find('/') == std::string::npos ? "./" + path : path;
  if (void* const library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL)) return library;
  const std::string reason = dlerror();
  FailAs(ErrorKind::kIo, "cannot load the plugin ", path, ": ", reason);
}

AnyFunction FindFunction(void* library, const char* name) {
  return reinterpret_cast<AnyFunction>(dlsym(library, name));
}

std::vector<std::string> Utf8Arguments(int argc, char** argv) { return {argv, argv + argc}; }

bool StandardErrorIsTerminal() { return isatty(STDERR_FILENO) == 1; }

}  // namespace doppio::platform
