#pragma once

#include <string>

#include "core/inspect/json.h"
#include "doppio/detail/inspect.h"

// A NetReport as `doppio check` prints it. `checksums` is "verified", "absent" or empty.

namespace doppio {

// Errors quote their lines from `path`, if that is a text file.
DOPPIO_API std::string CheckReportText(const NetReport& report, const std::string& path,
                                       const std::string& checksums, bool verbose);
DOPPIO_API formatting::Json CheckReportJson(const NetReport& report, const std::string& checksums);

}  // namespace doppio
