#pragma once

#include <string>

#include "model/explanation.h"
#include "model/finding.h"
#include "render/terminal.h"

namespace gpuvet {

inline constexpr auto kSeverityLabels = Names("INFO", "WARN", "FAIL");
inline constexpr auto kVerdictLabels = Names("OK", "WARN", "FAIL", "UNKNOWN");

// Its index, or else its address or UUID.
std::string ShortName(const GpuId& gpu);

// Each finding in full, what was skipped and acknowledged, and a last line with the verdict.
// `why_stopped` is for work that ended early.
std::string RenderReport(const Report& report, const Terminal& terminal, std::string_view why_stopped = {});
// One line for each finding, and the verdict.
std::string RenderReportBriefly(const Report& report, const Terminal& terminal);
std::string RenderExplanation(const Explanation& explanation, const Terminal& terminal);
// Each in full, and nothing else.
std::string RenderFindings(const std::vector<Finding>& findings, const Terminal& terminal);
// A table, with a row for each.
std::string RenderFindingList(const std::vector<Finding>& findings, const Terminal& terminal);
std::string RenderCatalogue(const Terminal& terminal);

}  // namespace gpuvet
