#pragma once

#include <functional>
#include <set>

#include "features/jobs/task_run.h"
#include "schedulers/slurm.h"

namespace gpuvet::jobs {

// "12", "12_3" or "12+1".
bool IsJobId(std::string_view text);

struct RunQuery {
  std::string job;  // or else all that ran since the time below
  int64_t since_unix_ms = 0;
  std::optional<int64_t> uid;
  bool with_paths = true;  // and commands, which take most of the room
};

struct SlurmAnswer {
  bool has_accounting = false;  // sacct has answered
  bool has_queue = false;       // squeue has
  std::vector<std::string> problems;
};

// Slurm's memory of jobs: its accounting, and the controller, which forgets a job some minutes after its end.
class SlurmRuns {
 public:
  SlurmRuns(const DrainPolicy& policy, Duration limit) : slurm_(Slurm::Find(policy)), limit_(limit) {}

  // A run that both know comes once.
  SlurmAnswer ForEach(const RunQuery& query, const std::function<void(TaskRun&&)>& take) const;
  // Whether a job for which Slurm names no GPU has had none.
  [[nodiscard]] bool CountsGpus() const;
  // The nodes on which a step of the running job goes on.
  [[nodiscard]] std::set<std::string> NodesWithSteps(const TaskRun& run) const;
  // The nodes that are out of service now.
  [[nodiscard]] std::vector<NodeDrain> Drains() const;

 private:
  [[nodiscard]] Result<std::string> Output(std::vector<std::string> words) const;
  Status ReadQueue(const RunQuery& query, const std::function<void(TaskRun&&)>& take) const;
  Status ReadAccounting(const RunQuery& query, const std::function<void(TaskRun&&)>& take) const;

  Result<Slurm> slurm_;
  Duration limit_;
};

}  // namespace gpuvet::jobs
