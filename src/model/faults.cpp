#include "model/faults.h"

#include <algorithm>
#include <tuple>

namespace gpuvet {
namespace {

LoggedFault* FindSame(std::vector<LoggedFault>& faults, const LoggedFault& wanted) {
  const auto found =
      std::ranges::find_if(faults, [&](const LoggedFault& fault) { return fault.SameFault(wanted); });
  return found == faults.end() ? nullptr : &*found;
}

void MergeOne(std::vector<LoggedFault>& faults, const LoggedFault& other) {
  LoggedFault* known = FindSame(faults, other);
  if (known == nullptr) return faults.push_back(other);
  if (other.position > known->position) {
    known->position = other.position;
    known->text = other.text;
  }
  known->count = std::max(known->count, other.count);
  if (known->uuid.empty()) known->uuid = other.uuid;
  const auto rank = [](const Acknowledgement& ack) { return std::tie(ack.position, ack.at_unix_ms); };
  if (other.acknowledged &&
      (!known->acknowledged || rank(*other.acknowledged) > rank(*known->acknowledged))) {
    known->acknowledged = other.acknowledged;
  }
}

}  // namespace

void RecordSightings(std::vector<LoggedFault>& faults, const std::vector<Sighting>& sightings) {
  for (const Sighting& sighting : sightings) {
    LoggedFault seen = sighting.latest;
    const LoggedFault* known = FindSame(faults, seen);
    const auto is_new = [&](int64_t position) { return known == nullptr || position > known->position; };
    seen.count = (known != nullptr ? known->count : 0) + std::ranges::count_if(sighting.positions, is_new);
    MergeOne(faults, seen);
  }
}

void MergeFaults(std::vector<LoggedFault>& faults, const std::vector<LoggedFault>& others) {
  for (const LoggedFault& other : others) MergeOne(faults, other);
}

}  // namespace gpuvet
