#pragma once

#include "model/finding.h"

// What other commands borrow from `explain`. The rules are read only if there is something to say.
namespace gpuvet {

// `id` must exist.
Finding DescribeFinding(const std::string& id, const GpuId& gpu = {});
// The root causes.
std::vector<Finding> ExplainText(const std::string& log, const std::string& source);

}  // namespace gpuvet
