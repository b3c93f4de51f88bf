#pragma once

#include <string>
#include <vector>

#include "base/result.h"

namespace gpuvet {

// Gets every gpuvet worker off the driver, runs the command, and returns its exit status as a shell gives it.
// After an error the command has not run.
Result<int> RunReleased(const std::vector<std::string>& command);

}  // namespace gpuvet
