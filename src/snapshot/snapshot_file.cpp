#include "snapshot/snapshot_file.h"

#include <algorithm>

#include "snapshot/json_codec.h"

namespace gpuvet {
namespace {

constexpr std::string_view kFormat = "gpuvet-snapshot";
// Raise it only for a change that an older reader would misread. New keys need none.
constexpr int kSnapshotVersion = 1;
// Twice what one pass over a kernel log keeps.
constexpr size_t kMostFaults = 4000;

// The checks hold each entry of these lists against those of the others.
Status CheckCounts(const Snapshot& snapshot) {
  if (std::max({snapshot.gpus.size(), snapshot.known_gpus.size(),
                snapshot.pci ? snapshot.pci->gpus.size() : 0}) > kMostSavedGpus)
    return TooManyGpus();
  size_t faults = snapshot.faults.size();
  for (const KnownGpu& card : snapshot.known_gpus) faults += card.repairs.size();
  if (faults > kMostFaults) return Error{Format("it lists more than the limit of {} faults", kMostFaults)};
  return Ok();
}

}  // namespace

Error TooManyGpus() { return {Format("it lists more than the limit of {} GPUs", kMostSavedGpus)}; }

std::string WriteSnapshot(const Snapshot& snapshot) {
  Json json = {{"format", kFormat}, {"version", kSnapshotVersion}};
  JsonWriter writer(json);
  Snapshot::Describe(snapshot, writer);
  return DumpJson(json, 1);
}

Result<Snapshot> ReadSnapshot(std::string_view json_text) {
  const Result<Json> json = ParseJson(json_text);
  if (!json) return json.error();
  RETURN_IF_ERROR(CheckFormat(*json, kFormat, kSnapshotVersion));
  Snapshot snapshot;
  RETURN_IF_ERROR(JsonReader::Read(*json, snapshot));
  RETURN_IF_ERROR(CheckCounts(snapshot));
  return snapshot;
}

}  // namespace gpuvet
