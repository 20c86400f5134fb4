# Windows x64 from Linux, run under Wine. `tools/fetch_dependencies mingw` supplies the libraries.
set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR AMD64)
set(CMAKE_C_COMPILER x86_64-w64-mingw32-gcc-posix)
set(CMAKE_CXX_COMPILER x86_64-w64-mingw32-g++-posix)
set(CMAKE_EXE_LINKER_FLAGS_INIT -static)
set(CMAKE_SHARED_LINKER_FLAGS_INIT -static)

set(root $ENV{HOME}/.cache/doppio/mingw)
set(CMAKE_FIND_ROOT_PATH ${root} /usr/x86_64-w64-mingw32)
# Wine spells file names in the locale's encoding.
set(CMAKE_CROSSCOMPILING_EMULATOR env WINEPREFIX=${root}/wine WINEDEBUG=-all LC_ALL=C.UTF-8 wine)
include(${CMAKE_CURRENT_LIST_DIR}/search_roots_only.cmake)
