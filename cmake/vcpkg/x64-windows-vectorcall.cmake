# x64-windows-static-md with /Gv. That flag changes the calling convention and the linker name of
# every free function, so all libraries in a program must have it.
set(VCPKG_TARGET_ARCHITECTURE x64)
set(VCPKG_CRT_LINKAGE dynamic)
set(VCPKG_LIBRARY_LINKAGE static)
set(VCPKG_C_FLAGS /Gv)
set(VCPKG_CXX_FLAGS /Gv)
