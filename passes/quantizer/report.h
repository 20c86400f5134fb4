#pragma once

#include <string>
#include <vector>

#include "doppio/quantizer.h"

// What the forms of the report share.

namespace doppio::quantizer {

using Table = std::vector<std::vector<std::string>>;  // The first row has the headings.

// With three significant digits.
std::string Number(double value);
std::string Percent(double share);

// The size, the time and the task's metric, each as a heading, the two values and their relation.
Table SummaryTable(const QuantizationReport& report);
Table OutputTable(const QuantizationReport& report);
Table FloatTable(const QuantizationReport& report);
// What the outputs were measured on.
std::string Basis(const QuantizationReport& report);
// The quantized operators, the most harmful first.
std::vector<const OperatorReport*> ByShare(const QuantizationReport& report);

}  // namespace doppio::quantizer
