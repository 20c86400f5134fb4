#include "operators/collective/launcher.h"
#include "operators/collective/world.h"

namespace doppio::collective {

void RequireMpi() { Fail(kHowToGetMpi); }

WorldHandle NewWorld(const OpContext&, std::chrono::milliseconds) { Fail(kHowToGetMpi); }

}  // namespace doppio::collective
