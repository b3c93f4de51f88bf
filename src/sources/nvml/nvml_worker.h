#pragma once

#include "worker/parent_link.h"

namespace gpuvet::nvml {

// The body of the worker that holds the driver. It returns with the driver closed.
void RunWorker(ParentLink& link);

}  // namespace gpuvet::nvml
