#include "control/hook_memory.h"

#include <fcntl.h>

#include "base/folders.h"
#include "control/drain_policy.h"
#include "model/state_file.h"

namespace gpuvet {
namespace {

constexpr StateFile kTimeoutsFile{"/timeouts.json", "gpuvet-timeouts", 1};
constexpr StateFile kDrainsFile{"/drains.json", "gpuvet-drains", 1};
constexpr Duration kHookLockPatience = 500ms;

// Not the run folder itself, where each change looks like a release.
std::string Folder() { return RunFolder() + "/hooks"; }
std::string MarkPath() { return Folder() + "/reset"; }

struct Timeout {
  std::string node;
  std::string what;
  int64_t since_boot_ms = 0;

  bool operator==(const Timeout&) const = default;
  static void Describe(auto& self, auto& visit) {
    visit("node", self.node);
    visit("what", self.what);
    visit("since_boot_ms", self.since_boot_ms);
  }
};

struct TimeoutList {
  std::vector<Timeout> timeouts;
  bool operator==(const TimeoutList&) const = default;
  static void Describe(auto& self, auto& visit) { visit("timeouts", self.timeouts); }
};

struct DrainCauses {
  TextMap causes;  // by node, a line for each
  bool operator==(const DrainCauses&) const = default;
  static void Describe(auto& self, auto& visit) { visit("causes", self.causes); }
};

struct flock WholeFile() {
  struct flock whole {};
  whole.l_type = F_WRLCK;
  return whole;
}

}  // namespace

std::vector<Finding> Confirmed(std::vector<Finding> findings, const Snapshot& snapshot,
                               const std::string& node, int64_t began_ms, const Notice& notice) {
  const auto key_of = [&](const Finding& finding) {
    return Format("{} {} {}", snapshot.node.boot_id, finding.id, finding.gpu ? finding.gpu->Label() : "");
  };
  const auto find_in = [&](const TimeoutList& list, const Finding& finding) {
    return std::ranges::find_if(
        list.timeouts, [&](const Timeout& one) { return one.node == node && one.what == key_of(finding); });
  };
  const ChangedState<TimeoutList> seen =
      ChangeState<TimeoutList>(Folder(), kTimeoutsFile, kHookLockPatience, [&](TimeoutList& list) {
        const TimeoutList before = list;
        std::erase_if(list.timeouts, [&](const Timeout& one) { return one.node == node; });
        for (const Finding& finding : findings) {
          if (!IsTimeout(finding)) continue;
          const auto earlier = find_in(before, finding);
          list.timeouts.push_back(
              earlier != before.timeouts.end() ? *earlier : Timeout{node, key_of(finding), SinceBootMs()});
        }
      });
  if (!seen.saved && std::ranges::any_of(findings, [&](const Finding& one) { return IsTimeout(one); }))
    notice("a timeout cannot be noted, so the next run may not confirm it: " + seen.saved.error().message);
  // Two runs at once see the same stall.
  std::erase_if(findings, [&](const Finding& finding) {
    return IsTimeout(finding) && find_in(seen.content, finding)->since_boot_ms >= began_ms;
  });
  return findings;
}

void RememberCauses(const std::string& node, const std::vector<Finding>& findings, bool is_new_drain,
                    const Notice& notice) {
  const Status saved =
      ChangeState<DrainCauses>(StateFolder(), kDrainsFile, kHookLockPatience, [&](DrainCauses& drains) {
        std::string& lines = drains.causes[node];
        if (is_new_drain) lines.clear();
        for (const Finding& finding : findings) {
          if (const std::string line = ReasonFor({finding}) + "\n"; !Contains(lines, line)) lines += line;
        }
        if (lines.empty()) drains.causes.erase(node);
      }).saved;
  if (!saved) notice("the causes of the drain are not remembered: " + saved.error().message);
}

std::vector<std::string> RememberedCauses(const std::string& node) {
  const std::string lines =
      ValueIn(LoadState<DrainCauses>(StateFolder(), kDrainsFile).value_or({}).causes, node);
  std::vector<std::string> causes;
  for (const std::string_view line : Split(Trim(lines), '\n')) {
    if (!line.empty()) causes.emplace_back(line);
  }
  return causes;
}

// Only its owner can open the file, so no other user can hold the lock. A child does not inherit it.
Result<ResetMark> ResetMark::Take() {
  if (const Status made = MakeFolders(Folder()); !made) return made.error();
  Result<Fd> file = OpenStateFile(MarkPath(), O_RDWR | O_CREAT);
  if (!file) return file.error();
  if (struct flock whole = WholeFile(); fcntl(file->get(), F_SETLK, &whole) != 0)
    return Error{"another reset is in progress"};
  return ResetMark(std::move(*file));
}

bool ResetMark::IsSet() {
  const Result<Fd> file = OpenStateFile(MarkPath(), O_RDONLY);
  struct flock whole = WholeFile();
  return file && fcntl(file->get(), F_GETLK, &whole) == 0 && whole.l_type != F_UNLCK;
}

}  // namespace gpuvet
