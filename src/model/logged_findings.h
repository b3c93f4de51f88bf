#pragma once

#include "model/catalogue.h"
#include "model/faults.h"

namespace gpuvet {

// The finding for a fault from the kernel log, by the class of its code. It has no evidence yet.
Finding MakeLoggedFinding(const LoggedFault& fault, const GpuId& gpu);

}  // namespace gpuvet
