#include "features/hangs/process_look.h"

#include <unistd.h>

#include <algorithm>
#include <random>
#include <utility>

#include "base/files.h"
#include "base/format.h"
#include "base/processes.h"
#include "features/hangs/catch_thread.h"
#include "features/hangs/motion.h"
#include "features/hangs/mpi_traces.h"
#include "features/hangs/polled_source.h"
#include "features/hangs/waiting.h"
#include "features/profile/record_kinds.h"
#include "features/profile/report/profile.h"
#include "features/profile/unwind/process_stacks.h"
#include "features/profile/unwind/symbols.h"

namespace gpuvet::profile {
namespace {

constexpr int64_t kLooksPerSecond = 64;
constexpr int64_t kFewestLooks = 12;
constexpr int64_t kMostLooks = 256;
constexpr Duration kMostOvertime = 500ms;
constexpr size_t kMostThreadsLookedAt = 1024;
constexpr size_t kMostFramesShown = 200;

// A look whose frames have no names yet. Reading a large library's symbols takes a second, which the watch
// must not spend.
struct Glimpse {
  bool running = false;
  Stack stack;
};

class Watcher {
 public:
  explicit Watcher(pid_t pid) : pid_(pid), stacks_(pid) { stacks_.LoadMappings(modules_); }

  [[nodiscard]] const ProcessStacks& stacks() const { return stacks_; }
  [[nodiscard]] bool is_traced() const { return is_traced_; }

  Glimpse Take(pid_t tid) {
    std::optional<Registers> blocked = LookAtBlocked(pid_, tid);
    // One that polls is soon asleep again, and then need not be stopped.
    for (int tries = 0; !blocked && tries < 2; ++tries) {
      SleepFor(200us);
      blocked = LookAtBlocked(pid_, tid);
    }
    const Caught caught = blocked ? Caught() : CatchRunning(tid);
    is_traced_ = is_traced_ || caught.is_refused;
    if (blocked) return {false, stacks_.TakeNow(tid, *blocked)};
    return {!caught.was_waiting,
            stacks_.Take(tid, caught.registers, {caught.registers.values[kStackPointer], caught.stack})};
  }

  ThreadStack WithNames(pid_t tid, const Glimpse& glimpse) {
    const Stack& stack = glimpse.stack;
    ThreadStack thread{.tid = tid, .name = ProcessName(tid), .running = glimpse.running};
    thread.waits_for_gil = stack.frames_of_gil_wait > 0;
    for (const Stack::Frame& frame : stack.frames) {
      if (thread.frames.size() < kMostFramesShown)
        thread.frames.push_back(std::visit([&](const auto& one) { return Named(one); }, frame));
    }
    return thread;
  }

  ThreadStack Look(pid_t tid) { return WithNames(tid, Take(tid)); }

 private:
  static StackFrame Named(const PythonFrame& frame) {
    return {frame.code->function, "", frame.code->file, frame.line, true};
  }

  StackFrame Named(const NativeFrame& frame) {
    Module* module = frame.module;
    if (module == nullptr) return {kUnknownFrame};
    Symbols& symbols =
        symbols_.try_emplace(module, module->file(), module->path(), module->root()).first->second;
    // The C library's lines take longer to read than all else, and help nobody.
    const SourceLine source = IsSystem({"", module->path()}) ? SourceLine() : symbols.LineAt(frame.address);
    return {symbols.FunctionAt(frame.address), module->path(), source.file, source.line};
  }

  pid_t pid_;
  Modules modules_;
  ProcessStacks stacks_;
  std::map<const Module*, Symbols> symbols_;
  bool is_traced_ = false;
};

// Both numbers stay as they are for as long as the main thread gets no CPU.
std::string SwitchesOf(pid_t pid) {
  const std::string status = ReadAttribute(Format("/proc/{}/status", pid));
  return Format("{} {}", ValueOfKey(status, "voluntary_ctxt_switches"),
                ValueOfKey(status, "nonvoluntary_ctxt_switches"));
}

int64_t CpuTicksOf(pid_t pid) { return ReadProcessStat(pid).value_or(ProcessStat()).cpu_ticks; }

int64_t CpuMsOfThread(pid_t pid, pid_t tid) {
  const std::string text = ReadAttribute(Format("/proc/{}/task/{}/schedstat", pid, tid));
  return ParseInt(text.substr(0, text.find(' '))).value_or(0) / 1'000'000;
}

// On a busy machine there are fewer looks, so that the watch ends in time.
std::vector<Glimpse> LookRepeatedly(Watcher& watcher, pid_t tid, Duration span) {
  const int64_t count = std::clamp(ToMs(span) * kLooksPerSecond / 1000, kFewestLooks, kMostLooks);
  // Uneven steps, so that a loop with a round period is not always met at one point.
  std::minstd_rand chance(static_cast<unsigned>(tid));
  const Time start = Now();
  const Time deadline = start + span + std::min<Duration>(span / 2, kMostOvertime);
  std::string switches;
  std::vector<Glimpse> looks;
  for (int64_t i = 1; i < count && (i < kFewestLooks || Now() < deadline); ++i) {
    const Time due = start + span * (100 * i - static_cast<int64_t>(chance() % 100)) / (100 * (count - 1));
    SleepFor(std::max<Duration>(due - Now(), span / (4 * count)));
    const std::string before = std::exchange(switches, SwitchesOf(tid));
    const bool is_unchanged = switches == before && !looks.back().running &&
                              ReadProcessStat(tid).value_or(ProcessStat()).state != 'R';
    looks.push_back(is_unchanged ? looks.back() : watcher.Take(tid));
  }
  return looks;
}

std::vector<ThreadStack> OtherThreads(Watcher& watcher, pid_t pid, pid_t main) {
  std::vector<ThreadStack> threads;
  std::vector<pid_t> ids = ThreadsOf(pid);
  ids.resize(std::min(ids.size(), kMostThreadsLookedAt));
  for (const pid_t tid : ids) {
    if (tid == main) continue;
    ThreadStack thread = watcher.Look(tid);
    const auto same = std::ranges::find(threads, thread.frames, &ThreadStack::frames);
    if (same != threads.end()) ++same->count;
    if (same == threads.end()) threads.push_back(std::move(thread));
  }
  return threads;
}

void LookIntoLoop(const MpiTraces& traces, bool has_torch, ProcessLook& look) {
  const bool polls = look.motion == Motion::kPolling;
  look.loops_for_ever = look.motion == Motion::kSpinning && LoopsForEver(look.pid, look.main);
  // A sleep may be longer than the watch.
  const bool sleeps = (polls || look.motion == Motion::kStuck) && IsInSleep(look.main);
  if (!polls && !sleeps) return;
  const PollingLoop loop = ReadPollingLoop(look.pid, look.main);
  look.polls_for_ranks = loop == PollingLoop::kAsks && (polls || traces.AwaitNextSleep());
  if (look.polls_for_ranks || !sleeps || look.tally.waiting == look.tally.looks) return;
  const MpiTraces::Polls answer = traces.Judge(polls);
  if (answer != MpiTraces::Polls::kNo && !StepsWithRanks(look.pid, look.main)) {
    look.polls_for_ranks = answer == MpiTraces::Polls::kYes;
    look.may_poll_for_ranks = !look.polls_for_ranks;
  } else if (loop == PollingLoop::kUnknown) {
    const bool can_ask_without_trace =
        look.uses_cuda || (has_torch && HasJoinedRanks(look)) || traces.IsLinkedStatically();
    look.may_poll_for_ranks = can_ask_without_trace && (polls || traces.AwaitNextSleep());
  }
}

}  // namespace

std::optional<ProcessLook> Identify(pid_t pid) {
  const std::optional<ProcessStat> stat = ReadProcessStat(pid);
  if (!stat || stat->ended()) return std::nullopt;
  const std::string place = ReadAttribute(Format("/proc/{}/wchan", pid));
  return ProcessLook{.pid = pid,
                     .parent = stat->parent,
                     .name = stat->name,
                     .state = {stat->state},
                     .kernel_place = place == "0" ? "" : place,
                     .forked = stat->forked};
}

TextMap VariablesOfProcess(pid_t pid) {
  const std::string text = ReadFile(Format("/proc/{}/environ", LiveThreadOf(pid)), 8 * kMiB).value_or("");
  const std::vector<std::string_view> entries = Split(text, '\0');
  return VariablesOf({entries.begin(), entries.end()});
}

void WatchProcess(ProcessLook look, const TextMap& variables, Duration span,
                  const std::function<void(const ProcessLook&)>& tell) {
  const auto pid = static_cast<pid_t>(look.pid);
  look.rank = RankIn(variables);
  look.step = ValueIn(variables, "SLURM_STEP_ID");
  const pid_t main = LiveThreadOf(pid);
  look.denied = !MayReadMemory(main);
  if (look.denied) look.problem = "its memory may not be read";
  tell(look);
  if (look.denied) return;

  Watcher watcher(pid);
  look.uses_cuda = watcher.stacks().Maps("libcuda.so");
  const MpiTraces traces(main);
  const std::string switches = SwitchesOf(main);
  std::vector<ThreadStack> looks = {look.main = watcher.Look(main)};
  tell(look);
  const int64_t ticks = CpuTicksOf(pid);
  const int64_t cpu_before_ms = CpuMsOfThread(pid, main);
  const Time start = Now();
  const std::vector<Glimpse> glimpses = LookRepeatedly(watcher, main, span);
  const int64_t watched_ms = std::max<int64_t>(ToMs(Now() - start), 1);
  const int64_t cpu_ms = CpuMsOfThread(pid, main) - cpu_before_ms;
  look.cpu_percent =
      std::max<int64_t>(CpuTicksOf(pid) - ticks, 0) * 100'000 / (sysconf(_SC_CLK_TCK) * watched_ms);
  if (!Identify(pid)) {
    look.problem = "it ended while it was watched";
    return tell(look);
  }
  look.tally = {.watched_ms = watched_ms, .cpu_ms = cpu_ms};
  const bool has_run = SwitchesOf(main) != switches;
  for (const Glimpse& glimpse : glimpses) looks.push_back(watcher.WithNames(main, glimpse));
  SumUpLooks(looks, has_run, look);
  // Another reader's short stop is none.
  if (look.state == "T" || (look.state == "t" && look.motion == Motion::kStuck))
    look.motion = Motion::kStopped;
  look.problem = watcher.stacks().PythonProblem();
  if (watcher.is_traced()) {
    look.problem =
        "its native stack cannot be read while it runs, since a debugger or tracer has it, or ptrace is "
        "denied";
    look.motion = Motion::kUnknown;
    std::erase(look.main.frames, StackFrame{kUnknownFrame});
  }
  look.others = OtherThreads(watcher, pid, main);
  tell(look);
  LookIntoLoop(traces, watcher.stacks().Maps("libtorch"), look);
  if (look.polls_for_ranks || look.may_poll_for_ranks || look.loops_for_ever) tell(look);
}

}  // namespace gpuvet::profile
