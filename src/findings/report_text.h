#pragma once

#include <span>
#include <string>

#include "base/terminal.h"
#include "findings/finding.h"

namespace gpuvet {

inline constexpr auto kSeverityLabels = Names("INFO", "WARN", "FAIL");
inline constexpr auto kVerdictLabels = Names("OK", "WARN", "FAIL", "UNKNOWN");

Ink InkOf(Severity severity);
Ink InkOf(Verdict verdict);
// Its index, or else its address or UUID.
std::string ShortName(const GpuId& gpu);

// Each finding in full, what was skipped and acknowledged, and a last line with the verdict.
// `why_stopped` is for work that ended early.
std::string RenderReport(const Report& report, const Terminal& terminal, std::string_view why_stopped = {});
// What follows the findings there.
std::string RenderOutcome(const Report& report, const Terminal& terminal, std::string_view why_stopped = {});
// One line for each finding, and the verdict.
std::string RenderReportBriefly(const Report& report, const Terminal& terminal);
// Each in full, and nothing else.
std::string RenderFindings(const std::vector<Finding>& findings, const Terminal& terminal);
// A table, with a row for each.
std::string RenderFindingList(const std::vector<Finding>& findings, const Terminal& terminal);
std::string RenderCatalogue(const Terminal& terminal);

// The parts of those, for a command with a layout of its own. A group is findings that differ only in their
// GPU.
inline constexpr size_t kFindingIndent = 6;
std::string Headline(std::span<const Finding> group, const Terminal& terminal);
// A finding from a log always says how sure it is, and numbers its lines.
std::string Details(std::span<const Finding> group, const Terminal& terminal, bool from_log = false);
std::string EvidenceLine(const Evidence& evidence, bool numbered, const Terminal& terminal);
std::string LastLine(Verdict verdict, std::string_view why_unknown, std::span<const Finding> findings,
                     const std::string& extent, const Terminal& terminal);

}  // namespace gpuvet
