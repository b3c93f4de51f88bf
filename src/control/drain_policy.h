#pragma once

#include <string>
#include <vector>

#include "model/finding.h"
#include "model/snapshot.h"

// Which findings take a node out of service, and when it may come back. Nothing here acts.
namespace gpuvet {

inline constexpr std::string_view kReasonPrefix = "gpuvet:";
inline constexpr std::string_view kResetReason = "gpuvet: reset in progress";
inline constexpr std::string_view kFlappingMark = "; flapping";

// Those that the site's list selects, except a job's own errors and services that are still starting.
std::vector<Finding> DrainingFindings(const Snapshot& snapshot, const Report& report);
// One sight of it proves nothing.
bool IsTimeout(const Finding& finding);

// "gpuvet: xid.79 GPU 3 (0000:86:00.0) and 2 more". `sinfo -R` shows its first 20 characters.
std::string ReasonFor(const std::vector<Finding>& findings);
// False once somebody has added words of their own.
bool IsOwnReason(std::string_view reason);

struct DrainRecord {
  std::string reason;
  std::vector<std::string> causes;  // a reason for each finding that has failed since the drain
  bool acknowledged = false;        // anything, since the drain
};
// Why a drain of gpuvet's has to stay; empty if it may be lifted.
std::string WhyStillDrained(const DrainRecord& drain, const Snapshot& snapshot, const Report& report);

// How many of a cluster's nodes gpuvet may drain.
int64_t MostDrained(const DrainPolicy& policy, int64_t nodes);

}  // namespace gpuvet
