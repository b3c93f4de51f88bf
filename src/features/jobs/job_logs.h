#pragma once

#include <map>

#include "features/explain/explanation.h"
#include "features/explain/rule_book.h"
#include "features/jobs/slurm_runs.h"

namespace gpuvet::jobs {

// What `explain` makes of a run's output and dumps.
struct RunLog {
  std::vector<std::string> files;  // of its output; none if that was not read
  int64_t lines = 0;
  std::vector<Explained> findings;
  std::vector<Evidence> unrecognised;
  std::vector<Skipped> unreached;
};

// Whether the finding says that ranks waited for each other.
bool IsHang(const Finding& finding);

struct LogSearch {
  const explain::RuleBook& book;
  const SlurmRuns& slurm;
  std::vector<std::string> given_paths;  // in place of the output that Slurm names
  Duration limit{};
};
// By the labels of the tasks, which are one user's. The files are read with that user's rights.
std::map<std::string, RunLog> ReadLogs(const std::vector<Task>& tasks, const LogSearch& search);

}  // namespace gpuvet::jobs
