#pragma once

#include "features/hangs/job_stacks.h"

namespace gpuvet::profile {

enum class PollingLoop {
  kAsksNoRank,
  kUnknown,  // its source is gone, or it calls a function that is defined elsewhere
  kAsks,
};

// Whether the loop in which `thread` sleeps asks for a message or the GPU, as `while (!flag) { MPI_Test(...);
// usleep(1000); }` does. No look meets so short a call, so the job's source file is read. That can block.
PollingLoop ReadPollingLoop(int64_t pid, ThreadStack thread);
// Whether each round of the loop that it is in has a collective of MPI. So it makes steps, and does not poll.
bool StepsWithRanks(int64_t pid, const ThreadStack& thread);
// Whether it is in a loop that has no condition, no way out and no call, as `while True: count += 1`.
bool LoopsForEver(int64_t pid, const ThreadStack& thread);

}  // namespace gpuvet::profile
