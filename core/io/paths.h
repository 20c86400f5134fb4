#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "doppio/workspace.h"

// The file system, with paths in UTF-8 and failures as Errors.

namespace doppio::io {

// Resolves a path from a net: relative to the root folder, even with a leading slash, unless
// `absolute` is set. Throws if that is outside the root folder once links are followed, unless the
// options allow it.
std::string ResolvePath(const WorkspaceOptions& options, const std::string& path, bool absolute);

// Whether the path leads to a regular file, and not to a pipe or a device.
DOPPIO_API bool IsFile(const std::string& path);
// Whether both paths lead to one regular file, or would once it is written.
DOPPIO_API bool IsSameFile(const std::string& a, const std::string& b);
void CreateFolders(const std::string& path);
// The folders in or under `top`, itself included, that have a file of this name. Sorted.
std::vector<std::string> FoldersWith(const std::string& top, std::string_view file_name);

}  // namespace doppio::io
