#pragma once

#include <optional>

#include "sources/host_survey.h"
#include "sources/nvml/nvml_source.h"
#include "worker/release_lock.h"

namespace gpuvet {

struct CollectOptions {
  Root root;
  Duration timeout = 30s;
  // With one, the collector stays attached and samples at this interval. Without, it samples once.
  std::optional<Duration> interval;
  nvml::Extras extras;
  Settings settings;
};

// Makes snapshots of the live node. Use it on the main thread. When it is destroyed, its workers are gone or
// known to be stuck.
class Collector {
 public:
  explicit Collector(CollectOptions options);
  Collector(const Collector&) = delete;
  Collector& operator=(const Collector&) = delete;
  ~Collector();

  // Blocks until there is something new: a sample, a fault, a recovery, or the start or end of a release.
  // Empty after a stop signal. Without an interval, call it once.
  std::optional<Snapshot> Next();

  // Puts acknowledged faults into the state file.
  Status Store(const std::vector<LoggedFault>& faults) { return host_.Store(faults); }

 private:
  void BeginRound();
  bool FollowRelease();
  void Wait();
  Snapshot Assemble();

  CollectOptions options_;
  Limits limits_;
  std::optional<Time> deadline_;
  Graveyard graveyard_;
  HostSurvey host_;
  nvml::NvmlSource nvml_;
  ReleaseState release_;
  Time release_seen_at_;
  Time next_round_;
  bool unreported_ = false;
};

}  // namespace gpuvet
