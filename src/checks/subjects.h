#pragma once

#include <span>

#include "checks/census.h"
#include "checks/gpu_case.h"

namespace gpuvet {

// Subjects that look at the node as a whole.
void CheckDriver(const Snapshot& snapshot, const Census& census, Report& report);
void CheckPresence(const Snapshot& snapshot, const Census& census, Report& report);
void CheckKernelLog(const Snapshot& snapshot, const Census& census, Report& report);
void CheckProfiling(const Snapshot& snapshot, const Census& census, Report& report);
void CheckGpuvetItself(const Snapshot& snapshot, const Census& census, Report& report);

// Subjects whose checks each judge one GPU that has readings.
std::span<const GpuCheck> MemoryChecks();
std::span<const GpuCheck> ThermalChecks();
std::span<const GpuCheck> LinkChecks();
std::span<const GpuCheck> ModeChecks();

}  // namespace gpuvet
