#pragma once

#include "features/profile/report/profile.h"

namespace gpuvet::profile {

// The range around each step that torch.profiler traces, without its number.
inline constexpr std::string_view kProfilerStep = "ProfilerStep";

// Such a count is too low where the calls between two visits of that stack are too brief to be seen.
inline constexpr std::string_view kToldByRepeats = "a stack that repeats";

inline constexpr size_t kFewestSteps = 3;

struct Loop {
  std::string told_by;
  int64_t from_us = 0;
  int64_t to_us = 0;
  std::vector<std::pair<int64_t, int64_t>>
      steps_us;  // from and to; empty if they are too short to tell apart
  bool is_under_import = false;
};

// The job's steps on that thread: by its ranges, by its optimizer, or by a stack that comes again and again.
std::optional<Loop> FindLoop(const Profile& profile, const Run& run, size_t thread);

}  // namespace gpuvet::profile
