#pragma once

#include <set>

#include "features/profile/record/perf_events.h"
#include "features/profile/record/process_roster.h"
#include "features/profile/record/stolen_time.h"

namespace gpuvet::profile {

// Follows a job's processes and threads, and writes what they do.
class JobTracker {
 public:
  // Without `has_news`, nothing tells of mappings and waits, and they are read from /proc.
  JobTracker(RecordingWriter& writer, Modules& modules, int64_t start_ns, bool has_news)
      : writer_(writer), modules_(modules), roster_(writer), start_ns_(start_ns), has_news_(has_news) {}

  // A process that runs already.
  void Adopt(pid_t pid);
  void Handle(const JobEvent& event);
  void Handle(const inject::Event& event);
  void Handle(const inject::TimerSample& sample);

  // Finds where the threads that have waited for a while are.
  void LookAtWaits();
  // Whether a main thread has waited of late, so that its next wait should be looked for soon.
  [[nodiscard]] bool ExpectsWait() const;
  // Writes the waits and the memory so far. What is being read of the processes has until `deadline`.
  void Settle(Time deadline = {});
  // All events up to `drained_ns` have been handled.
  void LookForStolenTime(int64_t drained_ns);
  void Note(const std::string& text);

  void NoteLateFrames();

  // After how many samples the kernel should wake the recorder, by what Python's threads did since the last
  // call. 0 if their samples can be foreseen.
  size_t TakeSamplesToWake();
  // Of the next that is worth waking for, if the thread of the last one runs on.
  [[nodiscard]] int64_t next_python_sample_ns() const { return next_python_sample_ns_; }
  // Of the samples since the last call.
  int64_t TakeCpuNs() { return std::exchange(cpu_ns_, 0); }
  [[nodiscard]] int64_t MicrosecondsAt(int64_t time_ns) const { return (time_ns - start_ns_) / 1000; }

 private:
  struct Process {
    ProcessStacks stacks;
    int64_t threads = 0;
    Time mappings_read_at;
  };
  struct Thread {
    uint64_t number = 0;
    pid_t pid = 0;
    std::string name;
    std::optional<int64_t> off_since_ns;
    bool preempted = false;
    bool is_long_wait = false;         // a part of it has been written
    std::optional<uint64_t> waits_at;  // the node, once it has been looked for
    int64_t looked_at_ns = 0;
    PastWaits past_waits;
    std::string last_look;
    bool runs_python = false;
    int64_t short_waits_ns = 0;
    int64_t preempted_ns = 0;
    int64_t preempted_before_ns = 0;  // what has been written
    StolenTime stolen;
  };

  Process& ProcessOf(pid_t pid);
  Thread& ThreadOf(pid_t pid, pid_t tid, std::string_view name = {});
  void Rename(pid_t tid, Thread& thread, std::string_view name);
  void Forget(pid_t tid, int64_t time_ns);
  void AddSample(const JobEvent& event);
  void Switch(Thread& thread, const JobEvent& event);
  void EnsureMapped(Process& process, uint64_t address);
  void WriteWait(Thread& thread, int64_t until_ns);
  void EndWait(Thread& thread, int64_t time_ns);
  void WritePauses(Thread& thread);
  void WriteLateWakes(pid_t tid, const Thread& thread, int64_t now_ns);
  void PollThread(pid_t tid, Thread& thread, int64_t now_ns);
  uint64_t PlaceOfWait(pid_t tid, Thread& thread, const std::optional<Registers>& blocked);
  void LookAtWait(pid_t tid, Thread& thread, int64_t begun_before_ns);
  void LookAtMainThreads();

  RecordingWriter& writer_;
  Modules& modules_;
  ProcessRoster roster_;
  int64_t start_ns_;
  bool has_news_;
  std::unordered_map<pid_t, Process> processes_;
  std::unordered_map<pid_t, Thread> threads_;
  std::unordered_map<pid_t, uint64_t> ended_numbers_;
  uint64_t thread_count_ = 0;
  std::set<std::string> notes_;
  Time next_look_;
  Time next_look_at_main_;
  int64_t main_wait_ended_ns_ = 0;
  int64_t next_python_sample_ns_ = 0;
  size_t python_samples_at_once_ = 1;
  int64_t python_waits_ = 0;
  int64_t python_preemptions_ = 0;
  int64_t python_samples_ = 0;
  int64_t late_python_samples_ = 0;
  int64_t cpu_ns_ = 0;
  int64_t stolen_from_machine_ns_ = StolenFromMachineNs();
  int64_t unplaced_stolen_ns_ = 0;
};

inline int64_t NowNs() { return std::chrono::nanoseconds(Now().time_since_epoch()).count(); }

}  // namespace gpuvet::profile
