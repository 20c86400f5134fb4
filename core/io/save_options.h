#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/tensor_file.h"

namespace doppio::io {

// The layout of each name under a binary SerializationOptions message. The first entry that matches
// a name changes `common` for it.
std::vector<MinidbLayout> ChooseLayouts(std::string_view options,
                                        std::span<const std::string> names, MinidbLayout common);

}  // namespace doppio::io
