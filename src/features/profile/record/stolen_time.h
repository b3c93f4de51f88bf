#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>

// Perf's timer runs on while a hypervisor has the CPU. It skips the periods that it misses, so samples count
// a short theft in full and a long one hardly. The scheduler's own count of a thread's time leaves out both.
namespace gpuvet::profile {

// From all CPUs since the boot, in steps of 10 ms.
int64_t StolenFromMachineNs();
// The scheduler's count, which is up to a tick behind for a thread that runs.
std::optional<int64_t> RunTimeNsOf(pid_t tid);
// How long the thread could have run and had no CPU.
std::optional<int64_t> QueuedTimeNsOf(pid_t tid);

// Holds one thread's time on a CPU and its samples against the scheduler's count.
class StolenTime {
 public:
  void GetsCpu(int64_t time_ns) { on_since_ns_ = time_ns; }
  void LeavesCpu(int64_t time_ns);
  // What a sample weighs, less a part of what earlier ones weighed too much.
  int64_t Weigh(int64_t time_ns, int64_t period_ns);

  [[nodiscard]] bool has_samples_to_check() const { return has_samples_to_check_; }
  // Returns what has been stolen since the last call. `most_ns` is what the machine has lost: the two counts
  // also differ for other reasons, such as interrupts.
  int64_t Check(int64_t time_ns, int64_t run_time_ns, int64_t most_ns);

 private:
  std::optional<int64_t> on_since_ns_;
  std::optional<int64_t> run_time_ns_;
  bool has_samples_to_check_ = false;
  // Both beyond the scheduler's count.
  int64_t on_cpu_ns_ = 0;
  int64_t sampled_ns_ = 0;
  int64_t owed_ns_ = 0;
};

}  // namespace gpuvet::profile
