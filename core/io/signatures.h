#pragma once

#include <string_view>

// What a file is, by its first bytes.

namespace doppio::io {

// Throws if `content` is empty, or is plainly one of the files that people pass by mistake.
void RejectForeignFile(std::string_view content);

// At most one of these three holds.
bool LooksLikeNpy(std::string_view content);
bool LooksLikeSafetensors(std::string_view content);
bool LooksLikeMinidb(std::string_view content);
bool LooksLikeTensors(std::string_view content);  // Any of them.

}  // namespace doppio::io
