#pragma once

#include <optional>
#include <vector>

#include "model/snapshot.h"
#include "sources/backoff.h"
#include "sources/dcgm/messages.h"
#include "worker/graveyard.h"
#include "worker/limits.h"
#include "worker/watched_worker.h"

namespace gpuvet::dcgm {

// The profiling fields of GPUs that have no GPM, through one worker. Like NvmlSource, it never blocks.
class DcgmSource {
 public:
  DcgmSource(Graveyard& graveyard, Limits limits) : graveyard_(graveyard), limits_(limits) {}

  // What to watch from now on; with no GPUs, nothing. Returns whether that is a change.
  bool Want(Request request);
  void BeginRound() { round_wanted_ = true; }
  void Advance();
  Time Watch(std::vector<pollfd>& entries) const;
  // Drops the connection, and makes a new one.
  void Reconnect();
  // Lets go of the engine and forgets its faults, until the next BeginRound().
  void Detach(Duration grace);

  // No answer is worth waiting for.
  [[nodiscard]] bool Settled() const;
  // There are values, or a reason for none that waiting will not change.
  [[nodiscard]] bool HasResult() const;
  bool TakeChanged() { return std::exchange(changed_, false); }
  [[nodiscard]] int64_t reconnects() const { return reconnects_; }
  void Fill(Snapshot& snapshot) const;

 private:
  void Ask();
  void OnReply(Reply reply);
  void Fail(std::string detail);
  void Dismiss(Duration grace);
  [[nodiscard]] bool WarmingUp() const;

  Graveyard& graveyard_;
  Limits limits_;
  Request request_;
  std::optional<WatchedWorker> worker_;
  std::optional<Reply> reply_;
  Time replied_at_;
  bool round_wanted_ = false;
  std::optional<Time> ask_at_;    // out of turn
  std::optional<Time> retry_at_;  // with a fresh worker
  Backoff backoff_{15s};
  int64_t reconnects_ = 0;
  bool changed_ = false;
};

}  // namespace gpuvet::dcgm
