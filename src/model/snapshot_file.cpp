#include "model/snapshot_file.h"

#include "model/json_codec.h"

namespace gpuvet {
namespace {

constexpr std::string_view kFormat = "gpuvet-snapshot";
// Raise it only for a change that an older reader would misread. New keys need none.
constexpr int kVersion = 1;

}  // namespace

std::string WriteSnapshot(const Snapshot& snapshot) {
  Json json = {{"format", kFormat}, {"version", kVersion}};
  JsonWriter writer(json);
  Snapshot::Describe(snapshot, writer);
  return DumpJson(json, 1);
}

Result<Snapshot> ReadSnapshot(std::string_view json_text) {
  const Result<Json> json = ParseJson(json_text);
  if (!json) return json.error();
  if (const Status format = CheckFormat(*json, kFormat, kVersion); !format) return format.error();
  Snapshot snapshot;
  if (const Status read = JsonReader::Read(*json, snapshot); !read) return read.error();
  return snapshot;
}

}  // namespace gpuvet
