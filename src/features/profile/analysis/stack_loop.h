#pragma once

#include "features/profile/analysis/steps.h"

namespace gpuvet::profile {

// The steps that a thread's stacks show. With `needs_landmark`, only an optimizer or a backward pass makes a
// loop.
std::optional<Loop> LoopOfStacks(const Profile& profile, const Thread& thread, bool needs_landmark);

}  // namespace gpuvet::profile
