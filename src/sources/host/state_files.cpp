#include "sources/host/state_files.h"

#include <fcntl.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/files.h"
#include "model/json_codec.h"

namespace gpuvet::host {
namespace {

struct StoredFile {
  const char* name;
  const char* format;
  int version;
};
constexpr StoredFile kFaultsFile{"/faults.json", "gpuvet-faults", 1};
constexpr StoredFile kCountersFile{"/counters.json", "gpuvet-counters", 1};

constexpr size_t kLargestFile = 16 * kMiB;
constexpr size_t kMostFaultsOfEarlierBoots = 500;

struct FaultList {
  std::vector<LoggedFault> faults;
  static void Describe(auto& self, auto& visit) { visit("faults", self.faults); }
};

// A file that is not there is an empty one. An error without a system code means that the content is damaged.
template <class Content>
Result<Content> Load(const std::string& folder, const StoredFile& file) {
  const std::string path = folder + file.name;
  const Result<std::string> text = ReadFile(path, kLargestFile);
  if (!text && (text.error().system_code == ENOENT || text.error().system_code == ENOTDIR)) return Content();
  if (!text) return text.error();
  const Result<Json> json = ParseJson(*text);
  Status status = json ? CheckFormat(*json, file.format, file.version) : json.error();
  Content content;
  if (status) status = JsonReader::Read(*json, content);
  if (!status) return status.error().Within(path);
  return content;
}

template <class Content>
Status Save(const std::string& folder, const StoredFile& file, const Content& content) {
  Json json = {{"format", file.format}, {"version", file.version}};
  json.update(JsonWriter::Encode(content));
  return WriteFileAtomically(folder + file.name, DumpJson(json), Audience::kEveryone);
}

// Only writers can open the lock, so no other user can hold it.
Result<Fd> OpenLock(const std::string& folder) {
  if (const Status made = MakeFolders(folder); !made) return made.error();
  Fd lock(open((folder + "/lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
  if (!lock || access(folder.c_str(), W_OK) != 0) return SystemError("cannot write in", folder);
  return lock;
}

Status TakeLock(const Fd& lock, const std::string& folder, Duration patience) {
  struct flock whole {};
  whole.l_type = F_WRLCK;
  for (const Time give_up = Now() + patience; fcntl(lock.get(), F_SETLK, &whole) != 0; SleepFor(2ms)) {
    if (errno != EAGAIN && errno != EACCES) return SystemError("cannot lock", folder);
    if (Now() >= give_up)
      return Error{Format("another gpuvet has held {}/lock for {}", folder, FormatSpan(patience))};
  }
  return Ok();
}

FaultList Merged(const Result<FaultList>& stored, const FaultUpdate& update) {
  FaultList merged = stored.value_or({});
  RecordSightings(merged.faults, update.sightings);
  MergeFaults(merged.faults, update.known);
  return merged;
}

Result<FaultList> SetAside(const std::string& path, const std::string& damaged) {
  if (Exists(damaged)) rename(damaged.c_str(), Format("{}.{}", damaged, UnixTimeMs()).c_str());
  if (rename(path.c_str(), damaged.c_str()) != 0) return SystemError("cannot set aside the damaged", path);
  return FaultList();
}

void DropOldest(std::vector<LoggedFault>& faults, const std::string& boot_id) {
  auto earlier = static_cast<size_t>(
      std::ranges::count_if(faults, [&](const LoggedFault& fault) { return fault.boot_id != boot_id; }));
  std::erase_if(faults, [&](const LoggedFault& fault) {
    return fault.boot_id != boot_id && earlier-- > kMostFaultsOfEarlierBoots;
  });
}

}  // namespace

RememberedFaults SyncFaults(const std::string& folder, const FaultUpdate& update) {
  const std::string path = folder + kFaultsFile.name;
  const std::string damaged = path + ".damaged";
  const Result<Fd> lock = OpenLock(folder);
  Status saved = lock ? Ok() : lock.error();
  // Reading needs no lock, so a writer that is stopped cannot hide what is remembered.
  Result<FaultList> stored = Load<FaultList>(folder, kFaultsFile);
  FaultList merged = Merged(stored, update);
  if (saved && (!stored || merged.faults != stored->faults)) {
    saved = TakeLock(*lock, folder, FromMs(update.lock_patience_ms));
    if (saved) stored = Load<FaultList>(folder, kFaultsFile);
    if (saved && !stored && stored.error().system_code == 0) stored = SetAside(path, damaged);
    merged = Merged(stored, update);
    DropOldest(merged.faults, update.boot_id);
    // A file that could not be read, such as a newer gpuvet's, is never written over.
    if (saved && stored) saved = Save(folder, kFaultsFile, merged);
  }
  if (!stored) saved = stored.error();
  std::erase_if(merged.faults, [&](const LoggedFault& fault) { return fault.boot_id != update.boot_id; });
  return {std::move(merged.faults), saved ? "" : saved.error().message, Exists(damaged) ? damaged : ""};
}

CounterHistory LoadCounters(const std::string& folder) {
  return Load<CounterHistory>(folder, kCountersFile).value_or({});
}

void SaveCounters(const std::string& folder, const CounterHistory& history) {
  (void)Save(folder, kCountersFile, history);
}

}  // namespace gpuvet::host
