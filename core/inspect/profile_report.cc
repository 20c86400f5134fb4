#include "core/inspect/profile_report.h"

#include <algorithm>
#include <charconv>

#include "core/inspect/formatting.h"

namespace doppio {
namespace {

using formatting::Json;
using formatting::JsonList;
using formatting::Padded;
using Row = Profiler::Row;

double Microseconds(const Row& row, int64_t runs) {
  return row.seconds * 1e6 / static_cast<double>(runs);
}
double BillionsPerSecond(double amount, const Row& row) {
  return row.seconds > 0 ? amount / row.seconds / 1e9 : 0;
}

// Right-aligned in ten columns; zero is left blank.
std::string Cell(double value, int decimals) {
  char digits[64];
  const std::string text(
      digits,
      value == 0
          ? digits
          : std::to_chars(digits, digits + 64, value, std::chars_format::fixed, decimals).ptr);
  return std::string(10 - std::min<size_t>(text.size(), 9), ' ') + text;
}

std::string Table(const char* title, const std::vector<Row>& rows, int64_t runs) {
  double total = 0;
  size_t width = 0;
  for (const Row& row : rows) {
    total += row.seconds;
    width = std::max(width, std::min<size_t>(row.type.size(), 40));
  }
  std::string text = Text("\n        us         %   GFLOP/s      GB/s  ", title, '\n');
  for (const Row& row : rows) {
    text +=
        Text(Cell(Microseconds(row, runs), 2), Cell(total > 0 ? 100 * row.seconds / total : 0, 1),
             Cell(BillionsPerSecond(row.flops, row), 1), Cell(BillionsPerSecond(row.bytes, row), 1),
             "  ", row.name.empty() ? row.type : Padded(row.type, width + 1) + row.name, '\n');
  }
  return text;
}

Json JsonRows(const std::vector<Row>& rows, int64_t runs) {
  return JsonList(rows, [&](const Row& row) {
    Json json = {{"type", row.type}};
    if (!row.name.empty()) json["name"] = row.name;
    json["us"] = Microseconds(row, runs);
    json["gflops"] = BillionsPerSecond(row.flops, row);
    json["gbps"] = BillionsPerSecond(row.bytes, row);
    return json;
  });
}

}  // namespace

std::string ProfileTables(const Profiler& profiler, int64_t runs) {
  return Table("operator", profiler.Steps(), runs) + Table("type", profiler.Types(), runs);
}

Json ProfileJson(const Profiler& profiler, int64_t runs) {
  return {{"operators", JsonRows(profiler.Steps(), runs)},
          {"types", JsonRows(profiler.Types(), runs)}};
}

}  // namespace doppio
