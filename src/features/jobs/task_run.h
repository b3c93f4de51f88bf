#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "state/job_record.h"

namespace gpuvet::jobs {

struct NodeDrain {
  std::string node;
  std::string reason;
  int64_t since_unix_ms = 0;
};

// One run of a job, or of a task of an array. A job that is queued again has several.
struct TaskRun {
  std::string id;      // Slurm's own number, which each task of an array has too
  std::string label;   // as people name it: "12", "12_3", or "12+1" for a part of a heterogeneous job
  std::string parent;  // the 12 of the last two
  int64_t uid = 0;
  std::string user;
  std::string account;
  std::string name;
  std::string state;  // Slurm's word, such as "TIMEOUT". Empty if only records tell of the run
  std::string reason;
  std::optional<int64_t> exit_status;
  std::optional<int64_t> signal;
  // Zero for what has not happened, or is not known.
  int64_t submit_unix_ms = 0;
  int64_t start_unix_ms = 0;
  int64_t end_unix_ms = 0;
  std::optional<int64_t> restarts;
  std::optional<int64_t> gpus;  // Slurm counts them only with gres/gpu in AccountingStorageTRES
  std::string nodes;            // folded
  std::string work_folder;
  std::string output_pattern;
  std::string error_pattern;
  std::string command;  // the line that submitted it, or else its script. It may hold secrets
  std::vector<JobRecord> records;
  std::optional<NodeDrain> drain;  // that came as the run was launched, on a node that has no record of it

  [[nodiscard]] bool has_started() const { return start_unix_ms != 0; }
  [[nodiscard]] bool goes_on() const { return has_started() && end_unix_ms == 0; }
  [[nodiscard]] bool is_array_task() const { return label.find('_') != std::string::npos; }
};

// A job, or one task of an array.
struct Task {
  std::vector<TaskRun> runs;  // at least one, the oldest first

  // The run whose story is told: the last that started.
  [[nodiscard]] const TaskRun& told() const {
    return runs.size() > 1 && !runs.back().has_started() ? runs[runs.size() - 2] : runs.back();
  }
};

}  // namespace gpuvet::jobs
