#pragma once

#include <string>

#include "model/snapshot.h"
#include "render/terminal.h"

namespace gpuvet {

// "node1, driver 580.105.08, CUDA 13.0, 8 GPUs, <time>" and an empty line.
std::string RenderHeading(const Snapshot& snapshot, const Terminal& terminal);
std::string RenderStatus(const Snapshot& snapshot, const Report& report, const Terminal& terminal);

}  // namespace gpuvet
