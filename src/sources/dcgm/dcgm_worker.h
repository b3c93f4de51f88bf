#pragma once

#include "worker/parent_link.h"

namespace gpuvet::dcgm {

// The body of the worker that reads profiling fields through libdcgm. It returns with the engine let go.
void RunWorker(ParentLink& link);

}  // namespace gpuvet::dcgm
