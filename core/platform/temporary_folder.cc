#include "core/platform/temporary_folder.h"

#include <filesystem>
#include <random>

#include "core/base/error_kind.h"
#include "doppio/error.h"

namespace doppio::platform {

TemporaryFolder::TemporaryFolder() {
  std::error_code error;
  std::random_device random;
  const std::filesystem::path path =
      std::filesystem::temp_directory_path(error) / Text("doppio_", random(), "_", random());
  DOPPIO_CHECK_AS(kIo, !error && std::filesystem::create_directory(path, error),
                  "cannot make a temporary folder: ", error.message());
  std::filesystem::permissions(path, std::filesystem::perms::owner_all, error);
  const std::u8string text = path.generic_u8string();
  path_.assign(text.begin(), text.end());
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(std::u8string(path_.begin(), path_.end()), ignored);
}

}  // namespace doppio::platform
