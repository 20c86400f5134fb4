#pragma once

#include <string>
#include <string_view>

namespace doppio::platform {

// Between UTF-8 and the UTF-16 that Windows takes. Wide throws on what is not UTF-8.
std::wstring Wide(std::string_view text);
std::string Narrow(std::wstring_view text);

// The absolute form of a path, which may be longer than MAX_PATH.
std::wstring WidePath(std::string_view path);

}  // namespace doppio::platform
