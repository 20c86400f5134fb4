#pragma once

#include <string>
#include <string_view>

#include "doppio/net_spec.h"

// Paths are UTF-8 throughout Doppio, on every system.

namespace doppio {

// Reads a text or binary NetDef. Throws with the file's name, and for text the line.
DOPPIO_API NetSpec ReadNet(const std::string& path);

// The same from memory. `source` stands for the file's name in messages.
DOPPIO_API NetSpec ParseNet(std::string_view content, const std::string& source = "");

}  // namespace doppio
