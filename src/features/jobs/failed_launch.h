#pragma once

#include "features/jobs/slurm_runs.h"

// Slurm has no state for a job whose prolog failed. It requeues or cancels the job, and drains the node.
namespace gpuvet::jobs {

// Sets the `drain` of their runs. It asks Slurm only if some run has ended as such a job does.
void FindDrainsAtLaunch(const SlurmRuns& slurm, std::vector<Task>& tasks);
// Empty unless the task's last run failed to launch.
std::optional<Finding> FailedLaunchOf(const Task& task, int64_t log_lines);
bool IsHeldAfterFailedLaunch(const Task& task);

}  // namespace gpuvet::jobs
