#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>
#include <string_view>

#include "core/platform/temporary_folder.h"
#include "doppio/error.h"

namespace doppio {

// Calls `replace`. False if it fails on Windows, where Wine and old file systems cannot replace a
// mapped file.
template <class F>
bool ReplacesMappedFile(const F& replace) try {
  replace();
  return true;
} catch (const IoError&) {
#ifdef _WIN32
  return false;
#else
  throw;
#endif
}

// A fixture with an empty folder for each test. Names and paths are UTF-8.
class ScratchFolder : public testing::Test {
 protected:
  // An absolute name stays as it is.
  std::filesystem::path At(std::string_view name) const {
    const std::string folder = folder_.path();
    return std::filesystem::path(std::u8string(folder.begin(), folder.end())) /
           std::u8string(name.begin(), name.end());
  }
  std::string Path(std::string_view name) const { return folder_.path() + "/" + std::string(name); }
  // Returns the path.
  std::string Write(std::string_view name, std::string_view content) const {
    std::filesystem::create_directories(At(name).parent_path());
    std::ofstream(At(name), std::ios::binary) << content;
    return Path(name);
  }
  std::string Read(std::string_view name) const {
    std::ifstream file(At(name), std::ios::binary);
    return {std::istreambuf_iterator<char>(file), {}};
  }
  bool Exists(std::string_view name) const { return std::filesystem::exists(At(name)); }

 private:
  const platform::TemporaryFolder folder_;
};

}  // namespace doppio
