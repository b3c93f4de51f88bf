#pragma once

#include <string>
#include <vector>

#include "model/snapshot.h"

namespace gpuvet {

struct AckRequest {
  std::string gpu;               // an index, UUID or PCI address; empty for all
  std::vector<std::string> ids;  // findings or their families; empty for all
  std::string note;
};

// The open faults that the request covers, marked as acknowledged. An error if it names no known GPU or
// finding.
Result<std::vector<LoggedFault>> Acknowledge(const Snapshot& snapshot, const AckRequest& request);

}  // namespace gpuvet
