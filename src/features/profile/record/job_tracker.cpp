#include "features/profile/record/job_tracker.h"

#include <algorithm>

#include "base/files.h"
#include "base/format.h"
#include "base/processes.h"
#include "binary/bytes.h"

namespace gpuvet::profile {
namespace {

constexpr int64_t kShortestStoredWaitNs = 1'000'000;
constexpr int64_t kLookAfterNs = 2'000'000;
constexpr int64_t kLookAtMainAfterNs = 100'000;
constexpr int64_t kExpectWaitForNs = 100'000'000;
constexpr int64_t kLateNs = 3'000'000;
constexpr uint64_t kLongestPairOfSamplesNs = 2'100'000;
constexpr int64_t kLeastLateToNote = 50;
constexpr Duration kLookPeriod = 5ms;
constexpr Duration kMappingsPeriod = 10ms;
constexpr size_t kMostNotes = 50;
constexpr size_t kMostThreads = 65'536;
constexpr uint64_t kHeaviestSampleNs = 10'000'000'000;

uint64_t Microseconds(int64_t span_ns) { return static_cast<uint64_t>(std::max<int64_t>(span_ns, 0) / 1000); }

}  // namespace

void JobTracker::Note(const std::string& text) {
  if (!text.empty() && notes_.size() < kMostNotes && notes_.insert(text).second)
    writer_.Put(RecordKind::kNote, {writer_.Intern(text)});
}

size_t JobTracker::TakeSamplesToWake() {
  constexpr int64_t kManyPreemptions = 10;
  const bool is_often_preempted = std::exchange(python_preemptions_, 0) >= kManyPreemptions;
  // What runs only in short bursts would else never be seen.
  if (std::exchange(python_waits_, 0) > 0) return 1;
  return is_often_preempted ? python_samples_at_once_ : 0;
}

void JobTracker::NoteLateFrames() {
  if (late_python_samples_ < std::max(kLeastLateToNote, python_samples_ / 10)) return;
  Note(Format(
      "{}% of Python's stacks were read over 3 ms late, since the profiler had no CPU: the time of a short "
      "call may be counted for the call after it",
      100 * late_python_samples_ / python_samples_));
}

void JobTracker::Rename(pid_t tid, Thread& thread, std::string_view name) {
  thread.name = name;
  writer_.Put(RecordKind::kThread, {thread.number, static_cast<uint32_t>(thread.pid),
                                    static_cast<uint32_t>(tid), writer_.Intern(name)});
}

JobTracker::Process& JobTracker::ProcessOf(pid_t pid) {
  // Each sample comes here, and to make a Process only to drop it would cost an eighth of the recorder's
  // time.
  if (const auto known = processes_.find(pid); known != processes_.end()) return known->second;
  return processes_.emplace(pid, Process{ProcessStacks(pid)}).first->second;
}

JobTracker::Thread& JobTracker::ThreadOf(pid_t pid, pid_t tid, std::string_view name) {
  if (threads_.size() >= kMostThreads && !threads_.contains(tid)) Forget(threads_.begin()->first, NowNs());
  const auto [entry, is_new] = threads_.try_emplace(tid, Thread{thread_count_, pid});
  if (!is_new) return entry->second;
  ++thread_count_;
  ++ProcessOf(pid).threads;
  if (pid < inject::kForeignIds && !roster_.Has(pid)) roster_.Found(pid);
  Rename(tid, entry->second, name.empty() ? ProcessName(tid) : name);
  return entry->second;
}

void JobTracker::Forget(pid_t tid, int64_t time_ns) {
  const auto found = threads_.find(tid);
  if (found == threads_.end()) return;
  EndWait(found->second, time_ns);
  WritePauses(found->second);
  if (const pid_t pid = found->second.pid; --ProcessOf(pid).threads <= 0) {
    processes_.erase(pid);
    roster_.Ended(pid);
  }
  writer_.PutAt(RecordKind::kExit, std::max<int64_t>(MicrosecondsAt(time_ns), 0), {found->second.number});
  ended_numbers_[tid] = found->second.number;
  threads_.erase(found);
}

void JobTracker::Adopt(pid_t pid) {
  ProcessOf(pid).stacks.LoadMappings(modules_);
  for (const pid_t tid : ThreadsOf(pid)) {
    const auto stat = ParseProcessStat(ReadAttribute(Format("/proc/{}/task/{}/stat", pid, tid)));
    if (Thread& thread = ThreadOf(pid, tid); stat && stat->state != 'R' && stat->state != 'Z')
      thread.off_since_ns = NowNs();
  }
}

void JobTracker::EnsureMapped(Process& process, uint64_t address) {
  if (process.stacks.Knows(address) || Now() - process.mappings_read_at < kMappingsPeriod) return;
  process.stacks.LoadMappings(modules_);
  process.mappings_read_at = Now();
}

void JobTracker::AddSample(const JobEvent& event) {
  Thread& thread = ThreadOf(event.pid, event.tid);
  cpu_ns_ += static_cast<int64_t>(event.amount);
  const int64_t weight_ns = thread.stolen.Weigh(event.time_ns, static_cast<int64_t>(event.amount));
  if (event.time_ns < start_ns_) return;
  Process& process = ProcessOf(event.pid);
  Stack stack{.is_whole = event.flag};
  if (event.registers.Has(kProgramCounter)) {
    // During an exec, the registers are still those of the program before.
    if (!event.flag) EnsureMapped(process, event.registers.values[kProgramCounter]);
    const Time taken_at{std::chrono::nanoseconds(event.time_ns)};
    stack = process.stacks.TakeSample(event.tid, event.registers, event.stack, taken_at);
    // Without news, a library further up may have been loaded since the mappings were read.
    if (!stack.is_whole && !has_news_ && Now() - process.mappings_read_at > 10 * kMappingsPeriod) {
      EnsureMapped(process, 0);
      stack = process.stacks.TakeSample(event.tid, event.registers, event.stack, taken_at);
    }
  }
  // Waking is most of what a sample costs, and LateFrames mends the first of two that are close.
  if (process.stacks.HasPython()) {
    python_samples_at_once_ = 2 * event.amount <= kLongestPairOfSamplesNs ? 2 : 1;
    next_python_sample_ns_ =
        event.time_ns + static_cast<int64_t>(has_news_ ? python_samples_at_once_ * event.amount : 0);
  }
  thread.runs_python = std::ranges::any_of(
      stack.frames, [](const Stack::Frame& frame) { return std::holds_alternative<PythonFrame>(frame); });
  python_samples_ += thread.runs_python ? 1 : 0;
  late_python_samples_ += thread.runs_python && NowNs() - event.time_ns > kLateNs ? 1 : 0;
  Note(process.stacks.PythonProblem());

  writer_.PutAt(RecordKind::kSample, MicrosecondsAt(event.time_ns),
                {thread.number, writer_.Intern(stack, event.flag ? kKernelFrame : nullptr),
                 Microseconds(weight_ns + 500)});
}

void JobTracker::Handle(const JobEvent& event) {
  using enum JobEvent::Kind;
  if (event.tid <= 0 && event.kind != kLost) return;
  switch (event.kind) {
    case kSample: return AddSample(event);
    case kMap:
      return ProcessOf(event.pid).stacks.Map(
          {event.start, event.end, event.file_offset, modules_.Get(event.name, event.inode, event.pid)});
    case kExec:
      ProcessOf(event.pid).stacks = ProcessStacks(event.pid);
      roster_.RanProgram(event.pid);
      [[fallthrough]];
    case kRename: return Rename(event.tid, ThreadOf(event.pid, event.tid, event.name), event.name);
    case kFork: {
      Forget(event.tid, event.time_ns);
      if (event.pid != event.parent) roster_.Forked(event.pid, event.parent);
      if (const auto parent = processes_.find(event.parent);
          event.pid != event.parent && parent != processes_.end())
        processes_.insert_or_assign(event.pid, Process{parent->second.stacks})
            .first->second.stacks.BecomeChild(event.pid);
      const auto parent = threads_.find(event.parent_tid);
      ThreadOf(event.pid, event.tid, parent != threads_.end() ? std::string(parent->second.name) : "");
      return;
    }
    case kExit: return Forget(event.tid, event.time_ns);
    case kLeavesCpu:
    case kGetsCpu:
      // A thread is switched once more after its exit.
      if (const auto found = threads_.find(event.tid); found != threads_.end()) Switch(found->second, event);
      return;
    case kLost:
      for (auto& [tid, thread] : threads_) thread.stolen = {};
      return writer_.Put(RecordKind::kLost, {event.amount, 0});
  }
}

void JobTracker::Switch(Thread& thread, const JobEvent& event) {
  if (event.tid == event.pid && !thread.preempted &&
      event.time_ns - thread.off_since_ns.value_or(event.time_ns) >= kShortestStoredWaitNs)
    main_wait_ended_ns_ = event.time_ns;
  EndWait(thread, event.time_ns);
  thread.preempted = event.flag;
  if (event.kind == JobEvent::Kind::kGetsCpu) return thread.stolen.GetsCpu(event.time_ns);
  thread.stolen.LeavesCpu(event.time_ns);
  thread.off_since_ns = event.time_ns;
  if (thread.runs_python) ++(event.flag ? python_preemptions_ : python_waits_);
}

void JobTracker::LookForStolenTime(int64_t drained_ns) {
  // The timer's samples go by the scheduler's count already.
  if (!has_news_ || stolen_from_machine_ns_ == 0) return;
  // What was stolen a while ago was stolen from others.
  const int64_t before_ns = std::exchange(stolen_from_machine_ns_, StolenFromMachineNs());
  unplaced_stolen_ns_ = unplaced_stolen_ns_ * 3 / 4 + stolen_from_machine_ns_ - before_ns;
  for (auto& [tid, thread] : threads_) {
    const std::optional<int64_t> run_time_ns =
        thread.stolen.has_samples_to_check() ? RunTimeNsOf(tid) : std::nullopt;
    const int64_t stolen_ns =
        run_time_ns ? thread.stolen.Check(drained_ns, *run_time_ns, unplaced_stolen_ns_) : 0;
    unplaced_stolen_ns_ -= stolen_ns;
    if (stolen_ns > 0 && drained_ns >= start_ns_)
      writer_.PutAt(RecordKind::kStolen, MicrosecondsAt(drained_ns),
                    {thread.number, Microseconds(stolen_ns)});
  }
}

void JobTracker::Handle(const inject::Event& shared) {
  using inject::EventKind;
  const inject::Event event = shared;
  if (event.pid <= 0 || event.tid <= 0) return;
  if (event.pid >= inject::kForeignIds && event.kind > EventKind::kEnd)
    return Note("the timer cannot sample processes in a pid namespace of their own");
  // With news, a thread that is gone stays so, and its last events take the number that it had.
  const auto known = threads_.find(event.tid);
  const bool was_known = known != threads_.end();
  const auto ended = ended_numbers_.find(event.tid);
  const uint64_t thread = !was_known && ended != ended_numbers_.end() && has_news_
                              ? ended->second
                              : ThreadOf(event.pid, event.tid).number;
  if (event.kind == EventKind::kProcessStart) {
    if (was_known) roster_.Found(event.pid);
    ProcessOf(event.pid).stacks = ProcessStacks(event.pid);
    ProcessOf(event.pid).stacks.LoadMappings(modules_);
    Rename(event.tid, ThreadOf(event.pid, event.tid), ProcessName(event.tid));
  }
  const auto time_ns = static_cast<int64_t>(event.time_ns);
  if (event.kind > EventKind::kEnd || time_ns < start_ns_ || time_ns > NowNs()) return;
  RecordKind kind = event.kind == EventKind::kBegin ? RecordKind::kBegin : RecordKind::kEnd;
  if (event.kind == EventKind::kMark) kind = RecordKind::kMark;
  writer_.PutAt(
      kind, MicrosecondsAt(time_ns),
      {thread, writer_.Intern(binary::StringAt({event.name.data(), event.name.size()}, 0)), event.key});
}

void JobTracker::Handle(const inject::TimerSample& sample) {
  if (sample.pid >= inject::kForeignIds) return;
  JobEvent event{.kind = JobEvent::Kind::kSample,
                 .time_ns = std::min(static_cast<int64_t>(sample.time_ns), NowNs()),
                 .pid = sample.pid,
                 .tid = sample.tid,
                 .amount = std::min(sample.weight_ns, kHeaviestSampleNs),
                 .registers = {sample.registers}};
  event.stack = {event.registers.values[kStackPointer],
                 {sample.stack.data(), std::min<size_t>(sample.stack_size, sample.stack.size())}};
  Handle(event);
}

void JobTracker::WriteWait(Thread& thread, int64_t until_ns) {
  if (!thread.off_since_ns) return;
  const int64_t span_ns = until_ns - std::max(*thread.off_since_ns, start_ns_);
  if (span_ns <= 0) return;
  thread.off_since_ns = until_ns;
  if (thread.preempted) {
    thread.preempted_ns += span_ns;
  } else if (span_ns < kShortestStoredWaitNs && !thread.is_long_wait) {
    thread.short_waits_ns += span_ns;
  } else {
    thread.is_long_wait = true;
    writer_.PutAt(RecordKind::kWait, MicrosecondsAt(until_ns),
                  {thread.number, thread.waits_at.value_or(0), Microseconds(span_ns)});
  }
}

void JobTracker::EndWait(Thread& thread, int64_t time_ns) {
  // The news of its end was on its way, and the look saw what came after.
  if (has_news_ && time_ns < thread.looked_at_ns && !thread.is_long_wait) thread.waits_at.reset();
  WriteWait(thread, time_ns);
  thread.off_since_ns.reset();
  thread.waits_at.reset();
  thread.is_long_wait = false;
}

void JobTracker::WritePauses(Thread& thread) {
  if (thread.short_waits_ns + thread.preempted_ns == 0) return;
  thread.preempted_before_ns += thread.preempted_ns;
  writer_.Put(RecordKind::kPauses, {thread.number, Microseconds(std::exchange(thread.short_waits_ns, 0)),
                                    Microseconds(std::exchange(thread.preempted_ns, 0))});
}

// Perf events tell when a thread that waited runs again, but not when it was woken. The scheduler counts all
// time in its queue, and what preemptions do not explain came after a wake.
void JobTracker::WriteLateWakes(pid_t tid, const Thread& thread, int64_t now_ns) {
  const std::optional<int64_t> queued_ns = QueuedTimeNsOf(tid);
  if (!queued_ns || now_ns < start_ns_) return;
  writer_.PutAt(RecordKind::kLateWakes, MicrosecondsAt(now_ns),
                {thread.number, Microseconds(*queued_ns - thread.preempted_before_ns)});
}

uint64_t JobTracker::PlaceOfWait(pid_t tid, Thread& thread, const std::optional<Registers>& blocked) {
  Process& process = ProcessOf(thread.pid);
  if (blocked) EnsureMapped(process, blocked->values[kProgramCounter]);
  const Stack stack = process.stacks.TakeWaiting(tid, blocked, thread.past_waits);
  Note(process.stacks.PythonProblem());
  return writer_.Intern(stack);
}

// Each look stands for the time until the next.
void JobTracker::PollThread(pid_t tid, Thread& thread, int64_t now_ns) {
  const std::optional<Registers> blocked = LookAtBlocked(thread.pid, tid);
  // Python waits for different things at one native place, but has had a CPU in between.
  const std::string look = blocked ? Format("{} {}", blocked->values[kStackPointer],
                                            ReadStart(Format("/proc/{}/schedstat", tid), 64))
                                   : "";
  if (std::exchange(thread.last_look, look) == look && thread.waits_at) return;
  EndWait(thread, now_ns);
  if (!blocked) return;
  thread.off_since_ns = now_ns;
  thread.waits_at = PlaceOfWait(tid, thread, blocked);
}

void JobTracker::LookAtWait(pid_t tid, Thread& thread, int64_t begun_before_ns) {
  if (!thread.off_since_ns || thread.preempted || thread.waits_at || *thread.off_since_ns > begun_before_ns)
    return;
  const std::optional<Registers> blocked = LookAtBlocked(thread.pid, tid);
  thread.looked_at_ns = NowNs();
  thread.waits_at = PlaceOfWait(tid, thread, blocked);
  if (thread.waits_at == 0 && !MayReadMemory(tid))
    Note("where threads wait is not known, since their memory may not be read: see kernel.yama.ptrace_scope");
}

bool JobTracker::ExpectsWait() const { return NowNs() - main_wait_ended_ns_ < kExpectWaitForNs; }

// Their wall time is the job's, so their short waits count too.
void JobTracker::LookAtMainThreads() {
  const Time began = Now();
  if (began < next_look_at_main_) return;
  const int64_t begun_before_ns = NowNs() - kLookAtMainAfterNs;
  for (const auto& [pid, process] : processes_) {
    if (const auto main = threads_.find(pid); main != threads_.end())
      LookAtWait(pid, main->second, begun_before_ns);
  }
  next_look_at_main_ = Now() + std::min<Duration>(4 * (Now() - began), kLookPeriod);
}

void JobTracker::LookAtWaits() {
  roster_.TakeSettings();
  const int64_t now_ns = NowNs();
  if (now_ns < start_ns_) return;
  if (has_news_) LookAtMainThreads();
  const Time began = Now();
  if (began < next_look_) return;
  for (auto& [tid, thread] : threads_) {
    if (has_news_) {
      LookAtWait(tid, thread, now_ns - kLookAfterNs);
    } else {
      PollThread(tid, thread, now_ns);
    }
  }
  // With many threads it looks less often, and never takes more than a tenth of a core.
  next_look_ = Now() + std::max<Duration>(kLookPeriod, 9 * (Now() - began));
}

void JobTracker::Settle(Time deadline) {
  const int64_t now_ns = NowNs();
  std::vector<pid_t> gone;
  for (auto& [tid, thread] : threads_) {
    WriteWait(thread, now_ns);
    WritePauses(thread);
    if (has_news_ && tid == thread.pid) WriteLateWakes(tid, thread, now_ns);
    if (has_news_ || tid >= inject::kForeignIds) continue;
    thread.last_look.clear();
    const std::string name = ProcessName(tid);
    if (name.empty()) gone.push_back(tid);
    if (!name.empty() && name != thread.name) Rename(tid, thread, name);
  }
  for (const pid_t tid : gone) Forget(tid, now_ns);
  ended_numbers_.clear();
  roster_.TakeSettings(deadline);
  roster_.Measure(MicrosecondsAt(now_ns));
  writer_.PutAt(RecordKind::kTick, std::max<int64_t>(MicrosecondsAt(now_ns), 0), {});
}

}  // namespace gpuvet::profile
