#pragma once

// DOPPIO_API marks what a shared build exports. The build defines DOPPIO_SHARED for the library and
// its users, and DOPPIO_BUILDING for the library alone.
#if !defined(DOPPIO_SHARED)
#define DOPPIO_API
#elif !defined(_WIN32)
#define DOPPIO_API [[gnu::visibility("default")]]
#elif defined(DOPPIO_BUILDING)
#define DOPPIO_API __declspec(dllexport)
#else
#define DOPPIO_API __declspec(dllimport)
#endif
