#pragma once

#include "features/profile/report/formats.h"

namespace gpuvet::profile {

// What a text report leads with: the findings, the steps, and the wall time by the user's functions.
std::string FindingsAsText(const Summary& summary, const Terminal& terminal);
// For a report without findings. Empty if no line of the user's stands out.
std::string CostliestLineAsText(const Summary& summary, const Terminal& terminal);
std::string OverviewAsText(const Summary& summary, const TextShape& shape, const Terminal& terminal);

}  // namespace gpuvet::profile
