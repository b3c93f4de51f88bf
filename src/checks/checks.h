#pragma once

#include <string>
#include <vector>

#include "model/finding.h"
#include "model/snapshot.h"

namespace gpuvet {

// Ids of checks or findings, or their families. What `skip` leaves out is listed as skipped.
struct Selection {
  std::vector<std::string> only;
  std::vector<std::string> skip;
};

// Judges a snapshot, and reads nothing else.
Report RunChecks(const Snapshot& snapshot, const Selection& selection = {});

}  // namespace gpuvet
