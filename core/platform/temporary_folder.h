#pragma once

#include <string>

#include "doppio/detail/export.h"

namespace doppio::platform {

// A new folder in the system's temporary folder. The destructor removes it with all its content.
class DOPPIO_API TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

}  // namespace doppio::platform
