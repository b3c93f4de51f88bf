#pragma once

#include <string>
#include <vector>

#include "exporter/counters.h"
#include "model/finding.h"
#include "model/snapshot.h"

namespace gpuvet {

struct MetricsOptions {
  std::vector<Counter> counters = DefaultCounters();
  std::string hostname;  // in place of the snapshot's, if set
};

// Prometheus's text format. A missing reading has no series.
std::string RenderMetrics(const Snapshot& snapshot, const Report& report, const MetricsOptions& options);

}  // namespace gpuvet
