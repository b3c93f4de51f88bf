#pragma once

#include <string>

#include "model/finding.h"
#include "render/terminal.h"

namespace gpuvet {

// Each finding in full, what was skipped and acknowledged, and a last line with the verdict.
std::string RenderReport(const Report& report, const Terminal& terminal);
// One line for each finding, and the verdict.
std::string RenderReportBriefly(const Report& report, const Terminal& terminal);
std::string RenderCatalogue(const Terminal& terminal);

}  // namespace gpuvet
