#include "operators/collective/launcher.h"
#include "operators/collective/world.h"

namespace doppio::collective {

void RequireMpi() { FailAs(ErrorKind::kUnsupported, kHowToGetMpi); }

WorldHandle NewWorld(const OpContext&, std::chrono::milliseconds) {
  FailAs(ErrorKind::kUnsupported, kHowToGetMpi);
}

}  // namespace doppio::collective
