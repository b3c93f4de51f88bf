#pragma once

#include <sys/types.h>

#include <optional>

#include "base/result.h"
#include "model/worker_name.h"
#include "worker/channel.h"

namespace gpuvet {

// A worker's command line: this name, its kind, the parent's pid, and the run folder whose releases it obeys.
inline constexpr const char* kWorkerProgramName = "gpuvet-worker";
inline constexpr int kWorkerSocket = 3;

// The parent's end of a worker: this same binary, run again. Hand it to Graveyard::Dismiss() when done.
class Worker {
 public:
  // Call it on the main thread only. The kernel kills the worker when the *thread* that started it ends.
  // What it prints goes to `output`, which must be no descriptor of the command's caller.
  static Result<Worker> Start(const WorkerKind& kind, const Fd& output = {});

  [[nodiscard]] pid_t pid() const { return pid_; }
  Channel& channel() { return channel_; }
  [[nodiscard]] const Channel& channel() const { return channel_; }

  // Empty until the worker has started. It can still be read after the worker's death.
  [[nodiscard]] std::optional<WorkerName> ReadName() const;
  // As waitpid() gives it, for a worker whose channel has closed. Empty if it is slow to finish dying.
  [[nodiscard]] std::optional<int> AwaitExitStatus() const;

 private:
  Worker(pid_t pid, Fd socket) : pid_(pid), channel_(std::move(socket)) {}

  pid_t pid_;
  Channel channel_;
};

}  // namespace gpuvet
