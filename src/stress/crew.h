#pragma once

#include <deque>

#include "stress/messages.h"
#include "worker/graveyard.h"

namespace gpuvet::stress {

// kWaiting is for other ranks, and says that the worker itself is well.
enum class WorkerState { kDone, kWorking, kWaiting, kDied };
constexpr auto NamesOf(WorkerState /*unused*/) { return Names("done", "working", "waiting", "died"); }

// How far a worker is with its step.
struct Standing {
  WorkerState state = WorkerState::kDone;
  int64_t advances = 0;
  double progress = 0;
  std::string place;  // "in cuInit", and after a death how it came
  Outcome outcome;

  [[nodiscard]] bool is_busy() const {
    return state == WorkerState::kWorking || state == WorkerState::kWaiting;
  }
  [[nodiscard]] bool has_failed() const { return state == WorkerState::kDied || outcome.failure; }
  static void Describe(auto& self, auto& visit) {
    visit("state", self.state);
    visit("advances", self.advances);
    visit("progress", self.progress);
    visit("place", self.place);
    visit("outcome", self.outcome);
  }
};

// How long something has stayed the same. Time in which this process was suspended does not count.
class Stillness {
 public:
  Duration After(int64_t advances);

 private:
  int64_t advances_ = -1;
  Time seen_at_;
  Duration length_{};
};

// This command's workers, by seat. Only Disband() blocks.
class Crew {
 public:
  Crew() = default;
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;
  ~Crew() { Disband(); }

  // Starts a worker if the seat has none.
  void Begin(size_t seat, const Step& step);
  void AddPollEntries(std::vector<pollfd>& entries) const;
  void Advance();
  [[nodiscard]] const Standing& standing(size_t seat) const { return seats_.at(seat).standing; }
  // The lines that the libraries have printed since the last call.
  std::string TakeOutput();

  void Dismiss(size_t seat);
  // Returns those that the kernel could not kill.
  const std::vector<Undead>& Disband();

 private:
  struct Seat {
    std::optional<Worker> worker;
    Fd output;
    std::string unfinished_line;
    Standing standing;
    Time waits_until;
  };
  void ReadOutput(Seat& seat);
  static void Hear(Seat& seat);

  Graveyard graveyard_{0s};
  std::deque<Seat> seats_;
  std::string output_;
  Time next_look_;
};

}  // namespace gpuvet::stress
