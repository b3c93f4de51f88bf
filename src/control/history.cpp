#include "control/history.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <syslog.h>

#include "base/encoding.h"
#include "base/folders.h"
#include "model/snapshot_file.h"
#include "model/state_file.h"

namespace gpuvet {
namespace {

constexpr StateFile kHistoryFile{"/history.json", "gpuvet-history", 1};
constexpr size_t kMostEvents = 1000;
constexpr size_t kLongestWhy = 1000;
constexpr Duration kLockPatience = 2s;

struct EventList {
  std::vector<Event> events;
  bool operator==(const EventList&) const = default;
  static void Describe(auto& self, auto& visit) { visit("events", self.events); }
};

}  // namespace

// The user database can be on the network, so it is not asked.
std::string WhoAmI() {
  const std::string name = EnvironmentOr("SUDO_USER", EnvironmentOr("LOGNAME", "").c_str());
  return name.empty() ? Format("uid {}", getuid()) : Format("{} (uid {})", name, getuid());
}

// syslog(3) waits for a logger that is stuck.
void ToSyslog(const Root& root, std::string_view message) {
  sockaddr_un address{.sun_family = AF_UNIX};
  (root / "/dev/log").copy(address.sun_path, sizeof address.sun_path - 1);
  const std::string line =
      Format("<{}>gpuvet[{}]: {}", LOG_DAEMON | LOG_NOTICE, getpid(), Printable(message));
  for (const int type : {SOCK_DGRAM, SOCK_STREAM}) {
    const Fd logger(socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    if (connect(logger.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) continue;
    send(logger.get(), line.c_str(), line.size() + (type == SOCK_STREAM ? 1 : 0), MSG_NOSIGNAL);
    return;
  }
}

Result<std::vector<Event>> LoadHistory() {
  Result<EventList> list = LoadState<EventList>(StateFolder(), kHistoryFile);
  if (list) return std::move(list->events);
  const bool is_set_aside =
      list.error().system_code == 0 &&
      ChangeState<EventList>(StateFolder(), kHistoryFile, kLockPatience, [](EventList& /*unchanged*/) {
      }).saved;
  return is_set_aside ? Result(std::vector<Event>()) : list.error();
}

Status RecordEvent(const Root& root, Event event) {
  event.at_unix_ms = UnixTimeMs();
  event.by = event.by.empty() ? WhoAmI() : Format("{}, {}", event.by, WhoAmI());
  event.why = Shorten(Printable(event.why), kLongestWhy);
  ToSyslog(root, Format("{} of {} by {}: {}", event.kind, event.node, event.by, event.why));
  const Status saved =
      ChangeState<EventList>(StateFolder(), kHistoryFile, kLockPatience, [&](EventList& list) {
        list.events.push_back(event);
        if (list.events.size() > kMostEvents) list.events.erase(list.events.begin());
      }).saved;
  return saved ? saved : saved.error().Within(Format("the {} is not in the history", event.kind));
}

Result<std::string> KeepSnapshot(const Snapshot& snapshot, int64_t kept) {
  if (kept == 0) return std::string();
  // It names users' programs.
  const std::string folder = StateFolder() + "/snapshots";
  if (const Status made = MakeFolders(StateFolder()); !made) return made.error();
  mkdir(folder.c_str(), 0700);
  if (const Result<Fd> own = OpenStateFile(folder, O_RDONLY | O_DIRECTORY); !own) return own.error();
  const std::string path = Format("{}/drain-{}.json", folder, UnixTimeMs());
  if (const Status written = WriteFileAtomically(path, WriteSnapshot(snapshot), Audience::kByUmask); !written)
    return written.error();
  std::vector<std::string> older = ListFolder(folder).value_or({});
  std::erase_if(older,
                [&](const std::string& name) { return !name.starts_with("drain-") || path.ends_with(name); });
  for (int64_t i = 0; i <= std::ssize(older) - kept; ++i) unlink(Format("{}/{}", folder, older[i]).c_str());
  return path;
}

}  // namespace gpuvet
