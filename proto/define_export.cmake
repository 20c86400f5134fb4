# Makes the generated HEADER define its own export macro. It cannot be DOPPIO_API, since protoc puts
# it where a standard attribute may not stand.
file(READ ${HEADER} content)
file(WRITE ${HEADER} [[
#include "doppio/detail/export.h"
#if !defined(_WIN32)
#define DOPPIO_PROTO_API __attribute__((visibility("default")))
#else
#define DOPPIO_PROTO_API DOPPIO_API
#endif
]] "${content}")
