#include "stress/crew.h"

#include <fcntl.h>

#include <algorithm>

#include "base/files.h"
#include "base/format.h"
#include "base/pipes.h"
#include "base/processes.h"
#include "stress/worker/functions.h"
#include "worker/wire.h"

namespace gpuvet::stress {
namespace {

constexpr Duration kLongestWatchedStep = 500ms;
constexpr Duration kLookPeriod = 50ms;
// After a sign of life, a worker counts as waiting for this long.
constexpr Duration kWaitingLasts = 500ms;
constexpr Duration kGrace = 400ms;
// The kernel takes seconds to give back a GPU's memory.
constexpr Duration kTimeToBeFreed = 10s;
constexpr size_t kMostOutput = kMiB;

std::string PlaceOf(const Worker& worker) {
  const std::optional<WorkerName> name = worker.ReadName();
  const char state = ReadProcessState(worker.pid()).value_or(ProcessState()).state;
  return Format("{}in {}", state == 'T' || state == 't' ? "stopped by a signal " : "",
                CallOf(kCallNames, name ? name->activity : std::nullopt));
}

}  // namespace

Duration Stillness::After(int64_t advances) {
  const Duration step = std::min(Now() - std::exchange(seen_at_, Now()), kLongestWatchedStep);
  return length_ = std::exchange(advances_, advances) == advances ? length_ + step : Duration();
}

void Crew::Begin(size_t seat_number, const Step& step) {
  if (seats_.size() <= seat_number) seats_.resize(seat_number + 1);
  Seat& seat = seats_[seat_number];
  seat.standing = {.state = WorkerState::kWorking, .place = "in the worker"};
  seat.waits_until = {};
  if (!seat.worker) {
    Result<Pipe> output = Pipe::Open(Pipe::Blocks::kWriterAlone);
    Result<Worker> started = output ? Worker::Start(kCudaWorker, output->writer) : output.error();
    if (!started) {
      seat.standing = {.state = WorkerState::kDied, .place = started.error().message};
      return;
    }
    seat.output = std::move(output->reader);
    seat.worker = std::move(*started);
  }
  seat.worker->channel().Send(ToWire(step));
}

void Crew::AddPollEntries(std::vector<pollfd>& entries) const {
  for (const Seat& seat : seats_) {
    if (seat.worker && seat.standing.is_busy()) entries.push_back(seat.worker->channel().PollEntry());
    if (seat.output) entries.push_back({seat.output.get(), POLLIN, 0});
  }
}

void Crew::ReadOutput(Seat& seat) {
  std::array<char, 65'536> piece;  // NOLINT(*-member-init): filled by read()
  const ssize_t size = seat.output ? read(seat.output.get(), piece.data(), piece.size()) : -1;
  if (size < 0) return;
  std::string& line = seat.unfinished_line.append(piece.data(), static_cast<size_t>(size));
  if (size == 0) seat.output.Close();
  if ((size == 0 && !line.empty()) || line.size() > 2 * piece.size()) line += '\n';
  const size_t whole = line.rfind('\n') + 1;
  if (output_.size() < kMostOutput) output_.append(line, 0, whole);
  line.erase(0, whole);
}

void Crew::Hear(Seat& seat) {
  Standing& standing = seat.standing;
  Channel& channel = seat.worker->channel();
  while (const std::optional<std::string> message = channel.Receive()) {
    Reply reply = FromWire<Reply>(*message).value_or(Reply());
    if (reply.outcome) {
      standing = {.advances = standing.advances + 1, .progress = 1, .outcome = std::move(*reply.outcome)};
      return;
    }
    if (!reply.progress) seat.waits_until = Now() + kWaitingLasts;
    standing.advances += reply.progress ? 1 : 0;
    standing.progress = reply.progress.value_or(standing.progress);
  }
  standing.state = Now() < seat.waits_until ? WorkerState::kWaiting : WorkerState::kWorking;
  if (!channel.closed()) return;
  const std::optional<int> status = seat.worker->AwaitExitStatus();
  standing.state = WorkerState::kDied;
  standing.place =
      Format("the worker {} {}", status ? DescribeExit(*status) : "ended", PlaceOf(*seat.worker));
}

void Crew::Advance() {
  const bool looks = Now() >= next_look_;
  if (looks) next_look_ = Now() + kLookPeriod;
  for (Seat& seat : seats_) {
    if (seat.worker && seat.standing.is_busy()) Hear(seat);
    if (seat.worker && seat.standing.is_busy() && looks) seat.standing.place = PlaceOf(*seat.worker);
    ReadOutput(seat);
  }
  graveyard_.Advance();
}

std::string Crew::TakeOutput() { return std::exchange(output_, {}); }

void Crew::Dismiss(size_t seat) {
  if (std::optional<Worker> worker = std::exchange(seats_.at(seat).worker, std::nullopt))
    graveyard_.Dismiss(std::move(*worker), kGrace);
}

const std::vector<Undead>& Crew::Disband() {
  for (size_t seat = 0; seat < seats_.size(); ++seat) Dismiss(seat);
  const size_t stuck_before = graveyard_.undead().size();
  graveyard_.Finish(kGrace);
  // One that is exiting is in no call.
  const auto is_exiting = [](const Undead& undead) {
    return ReadProcessStat(undead.pid).value_or(ProcessStat()).exiting;
  };
  for (const Time give_up = Now() + kTimeToBeFreed;
       graveyard_.undead().size() > stuck_before && Now() < give_up &&
       std::ranges::any_of(graveyard_.undead(), is_exiting);
       graveyard_.Advance())
    SleepFor(kLookPeriod);
  return graveyard_.undead();
}

}  // namespace gpuvet::stress
