#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <iterator>
#include <random>
#include <string>
#include <string_view>

namespace doppio {

// A fixture with an empty folder for each test. Names and paths are UTF-8.
class ScratchFolder : public testing::Test {
 protected:
  ScratchFolder() { std::filesystem::create_directory(folder_); }
  ~ScratchFolder() override { std::filesystem::remove_all(folder_); }

  std::filesystem::path At(std::string_view name) const {
    return folder_ / std::u8string(name.begin(), name.end());
  }
  std::string Path(std::string_view name) const {
    const std::u8string text = At(name).generic_u8string();
    return {text.begin(), text.end()};
  }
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
  const std::filesystem::path folder_ =
      std::filesystem::temp_directory_path() / ("doppio-" + std::to_string(std::random_device()()));
};

}  // namespace doppio
