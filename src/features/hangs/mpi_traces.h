#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

namespace gpuvet::profile {

// No look meets a call as short as MPI_Test, but the call leaves traces: MPI counts its polls in static
// variables. This tells from them whether a process that sleeps in a loop asks MPI between its sleeps. It
// needs no source, and does not touch the process. It can block.
class MpiTraces {
 public:
  enum class Polls { kNo, kMaybe, kYes };

  // At the start of the watch.
  explicit MpiTraces(pid_t tid);
  // At its end. If the thread has not woken since, this waits for the end of a sleep of a few seconds.
  [[nodiscard]] Polls Judge(bool has_woken) const;
  // Whether the thread's sleep ends within a few seconds, and another begins.
  [[nodiscard]] bool AwaitNextSleep() const;
  // Whether MPI is linked into the program itself, where its traces cannot be told from the job's variables.
  [[nodiscard]] bool IsLinkedStatically() const;

 private:
  struct Region {
    uint64_t address = 0;
    size_t size = 0;
  };

  [[nodiscard]] size_t DigestOfVariables() const;
  [[nodiscard]] bool ImportsPollingCall() const;

  pid_t tid_;
  std::vector<Region> variables_;  // of MPI's libraries
  std::vector<Region> headers_;    // of all other code, with the names that it imports
  bool is_open_mpi_ = false;
  size_t digest_ = 0;
};

}  // namespace gpuvet::profile
