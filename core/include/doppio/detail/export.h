#pragma once

// DOPPIO_API marks what plug-ins and the users of a shared build may call. A shared build defines
// DOPPIO_SHARED for the library and its users, and DOPPIO_BUILDING is for the library alone.
#if !defined(_WIN32)
#define DOPPIO_API [[gnu::visibility("default")]]
#elif !defined(DOPPIO_SHARED)
#define DOPPIO_API
#elif defined(DOPPIO_BUILDING)
#define DOPPIO_API __declspec(dllexport)
#else
#define DOPPIO_API __declspec(dllimport)
#endif
