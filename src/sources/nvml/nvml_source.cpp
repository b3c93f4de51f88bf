#include "sources/nvml/nvml_source.h"

#include <sys/wait.h>

#include <algorithm>
#include <climits>
#include <csignal>
#include <functional>

#include "base/format.h"
#include "sources/nvml/functions.h"

namespace gpuvet::nvml {
namespace {

constexpr std::ptrdiff_t kMostProbes = 4;
// Of those that are stuck outside any call, as in closing the device. Those stuck on a GPU are one for each.
constexpr int kMostStuckIdle = 2;
// The resident worker keeps the GPUs up, so a spare one has nothing slow to shut down.
constexpr Duration kGraceForSpare = 3s;
constexpr Duration kPauseAfterOutsideExit = 50ms;
constexpr int kMostOutsideKills = 2;
// Waking for each reply of a round costs more than reading it.
constexpr Duration kTimeToGatherReplies = 5ms;
constexpr int kStartsPerFullTry = 4;
constexpr Duration kStartOfOneGpu = 3s;

std::string CallOf(const std::optional<Activity>& activity) { return gpuvet::CallOf(kCallNames, activity); }

std::string NoReturnAfter(Duration waited) { return "did not return in " + FormatSpan(waited); }

}  // namespace

void NvmlSource::BeginRound() {
  round_wanted_ = true;
  outside_kills_ = 0;
}

void NvmlSource::Advance() {
  changed_ |= supervisor_.Advance();
  for (Reader& reader : readers_) Listen(reader);
  for (Reader& reader : readers_) reader.worker.Observe();
  for (Reader& reader : readers_) EnforceLimits(reader);
  readers_.remove_if(std::mem_fn(&Reader::is_gone));
  if (roster_.TakeReordered()) round_wanted_ = true;
  roster_.HoldFor(supervisor_.stuck());
  for (unsigned slot = 0; slot < roster_.size(); ++slot) {
    Slot& entry = roster_[slot];
    if (!entry.again_at || Now() < *entry.again_at) continue;
    entry.again_at.reset();
    entry.wanted = !IsBeingRead(slot);
  }
  if (!deadline_ || Now() < *deadline_) Dispatch();
  if (!deadline_) StartProbes();
  DismissSpareReaders();
  readers_.remove_if(std::mem_fn(&Reader::is_gone));
}

void NvmlSource::Listen(Reader& reader) {
  while (std::optional<Reply> reply = reader.worker.Receive<Reply>()) {
    const Time read_at{Duration(reply->read_at_ns)};
    if (reply->identity && reader.slot) roster_.Identify(*reader.slot, *reply->identity);
    if (reply->gpu && reader.slot) OnRead(reader, std::move(*reply->gpu), read_at);
    if (reply->driver) OnAttached(reader, *reply);
    reader.listen_at = {};
    if (reply->next_slot && !reader.is_gone() && *reply->next_slot < roster_.size()) {
      NoteStart(reader, reply->next_slot, read_at);
      if (!deadline_) reader.listen_at = Now() + kTimeToGatherReplies;
    }
  }
  if (reader.worker.has_died()) OnDeath(reader);
}

void NvmlSource::OnAttached(Reader& reader, const Reply& reply) {
  reader.worker.EndRequest();
  if (reply.driver->state != DriverState::kOk) return FailAttach(reader, *reply.driver);
  heard_.counts.insert(heard_.counts.end(), reply.xids.counts.begin(), reply.xids.counts.end());
  if (reply.xids.listening.attempted()) heard_.listening = reply.xids.listening;
  if (std::exchange(reader.hears_xids, static_cast<bool>(reply.xids.listening)) && !reader.hears_xids)
    ++event_gaps_;
  const bool renumbered = reply.gpu_count != roster_.size();
  if (renumbered) {
    for (Reader& other : readers_) {
      if (&other != &reader) Dismiss(other, IdleGrace());
    }
    reader.BecomeResident();
    roster_.Resize(reply.gpu_count);
    roster_.HoldFor(supervisor_.stuck());
  }
  if (reader.probed) return Assign(reader, reader.probed);
  if (!reader.is_resident()) return Dismiss(reader, IdleGrace());

  driver_ = *reply.driver;
  hung_starts_ = 0;
  if (!stalled_together_ || roster_.size() == 0) ClearFault();
  if (std::exchange(round_wanted_, false) || renumbered) {
    for (unsigned slot = 0; slot < roster_.size(); ++slot)
      roster_[slot].wanted = !roster_[slot].retry_at && !IsBeingRead(slot);
  }
  changed_ = true;
}

void NvmlSource::OnRead(Reader& reader, Gpu gpu, Time read_at) {
  const unsigned slot = *std::exchange(reader.slot, std::nullopt);
  reader.worker.EndRequest();
  roster_.Record(slot, std::move(gpu), reader.asked_at, read_at);
  if (reader.probed && roster_[slot].retry_at) {
    Dismiss(reader, IdleGrace());
  } else {
    last_answer_ = Now();
    ClearFault();
  }
  reader.BecomeResident();
  changed_ = true;
}

void NvmlSource::ClearFault() {
  // The hangs that were kept as evidence against the driver say nothing against their GPUs.
  for (unsigned slot = 0; fault_ && slot < roster_.size(); ++slot) {
    Slot& entry = roster_[slot];
    if (entry.gpu.state == GpuState::kHung && !entry.retry_at && !entry.held)
      entry.gpu.Withdraw(GpuState::kNotRead);
  }
  fault_.reset();
  stalled_together_ = false;
  driver_failures_ = 0;
}

void NvmlSource::OnDeath(Reader& reader) {
  const Worker::Death death = reader.worker.DescribeDeath();
  const auto& [status, name] = death;
  const std::string ending = death.InWords();
  const bool was_busy = reader.worker.state() == WorkerState::kCrashed;
  if (!name) return FailAttach(reader, {.detail = ending + " before it had started"});

  // A release, a new library or the out-of-memory killer ends a worker through no fault of the GPU.
  const bool in_call = was_busy && name->activity && name->activity->call_tag != kShutdown.tag;
  const bool killed = status && WIFSIGNALED(*status) && WTERMSIG(*status) == SIGKILL;
  if (!in_call || (killed && ++outside_kills_ <= kMostOutsideKills)) {
    if (reader.is_resident()) round_wanted_ = round_wanted_ || !deadline_ || was_busy;
    not_before_ =
        std::max(not_before_, Now() + (killed || status == 0 ? kPauseAfterOutsideExit : RetryDelay(1)));
    return Dismiss(reader, Supervisor::kShortGrace);
  }
  if (!reader.slot) return FailAttach(reader, {DriverState::kCrashed, CallOf(name->activity), ending});
  roster_.Identify(
      *reader.slot,
      {.index = *reader.slot, .pci = roster_[*reader.slot].gpu.id.pci ? std::nullopt : name->activity->pci});
  roster_.Blame(*reader.slot, GpuState::kCrashed, CallOf(name->activity), ending);
  last_answer_ = Now();
  changed_ = true;
  Dismiss(reader, Supervisor::kShortGrace);
}

void NvmlSource::EnforceLimits(Reader& reader) {
  if (reader.is_gone() || !reader.worker.busy()) return;
  // A start can take 3 s for each GPU, so it gets the whole timeout. After a hung start, most retries get
  // only the limit of one call, so that the driver's return is noticed soon.
  const bool is_full_try = hung_starts_ % kStartsPerFullTry == 0;
  const bool patient = !reader.slot && reader.is_resident() && is_full_try;
  const bool over = deadline_ ? Now() >= *deadline_ : reader.worker.on_request() >= limits_.timeout;
  if (!over && (patient || reader.worker.in_call() < limits_.call())) return;

  const bool hung = reader.worker.activity() && reader.worker.in_call() >= limits_.call_at_deadline() &&
                    !MayBeStarting(reader);
  changed_ = true;
  if (!reader.slot) {
    if (hung && reader.is_resident()) ++hung_starts_;
    if (hung)
      return FailAttach(reader, {DriverState::kHung, CallOf(reader.worker.activity()),
                                 NoReturnAfter(reader.worker.in_call())});
    // A helper that came too late to start says nothing about the driver.
    if (driver_.state == DriverState::kOk) return Dismiss(reader, Supervisor::kShortGrace);
    return FailAttach(reader, {.detail = "the driver had not started by the deadline: without persistence "
                                         "mode, it takes up to 3 s for each GPU"});
  }
  if (hung && reader.is_resident() && roster_.size() > 1 && UnansweredReads() == roster_.size()) {
    for (const Reader& other : readers_) {
      if (!other.is_gone() && other.slot && other.worker.activity()) BlameForHang(other);
    }
    stalled_together_ = true;
    return FailDriver(
        {DriverState::kHung, CallOf(reader.worker.activity()), NoReturnAfter(reader.worker.in_call())});
  }
  if (hung) {
    BlameForHang(reader);
  } else if (reader.is_resident()) {
    roster_.Blame(*reader.slot, GpuState::kSlow, CallOf(reader.worker.activity()),
                  "was under way after " + FormatSpan(reader.worker.on_request()));
  }
  Dismiss(reader, Supervisor::kShortGrace);
}

bool NvmlSource::MayBeStarting(const Reader& reader) const {
  const uint16_t call = reader.worker.activity()->call_tag;
  if (call == kInit_v2.tag) return reader.worker.in_call() < gpus_to_start_ * kStartOfOneGpu;
  return call == kDeviceGetHandleByIndex_v2.tag && gpus_to_start_ > 0 &&
         reader.worker.in_call() < kStartOfOneGpu && limits_.timeout > kStartOfOneGpu;
}

void NvmlSource::BlameForHang(const Reader& reader) {
  GpuId& id = roster_[*reader.slot].gpu.id;
  if (!id.pci) id.pci = reader.worker.activity()->pci;
  roster_.Blame(*reader.slot, GpuState::kHung, CallOf(reader.worker.activity()),
                NoReturnAfter(reader.worker.in_call()));
}

void NvmlSource::FailAttach(Reader& reader, Driver fault) {
  if (reader.is_resident()) return FailDriver(std::move(fault));
  // The resident worker still reads the other GPUs, so only this retry has failed.
  if (reader.probed)
    roster_[*reader.probed].retry_at = Now() + RetryDelay(++roster_[*reader.probed].failures);
  Dismiss(reader, IdleGrace());
}

void NvmlSource::FailDriver(Driver fault) {
  for (Reader& reader : readers_) {
    if (!reader.is_gone() && reader.slot && reader.worker.activity() &&
        reader.worker.in_call() >= limits_.call_at_deadline())
      BlameForHang(reader);
    Dismiss(reader, IdleGrace());
  }
  roster_.Reset(fault.state == DriverState::kHung);
  stalled_together_ = stalled_together_ && fault.state == DriverState::kHung;
  changed_ = changed_ || fault != fault_;
  fault_ = std::move(fault);
  round_wanted_ = !deadline_;
  not_before_ = Now() + RetryDelay(++driver_failures_);
}

void NvmlSource::Dispatch() {
  const auto attaching = [](const Reader& reader) {
    return reader.worker.busy() && !reader.slot && reader.is_resident();
  };
  for (Reader& reader : readers_) {
    if (reader.worker.busy()) continue;
    if (const auto slot = NextSlot()) {
      Assign(reader, slot);
    } else if (round_wanted_ && std::ranges::none_of(readers_, attaching)) {
      Assign(reader, std::nullopt);
    }
  }
  // Where one lock holds up everything, the second worker hangs in its start, and no third is started.
  if ((!round_wanted_ && !NextSlot()) || std::ranges::any_of(readers_, attaching)) return;
  if (std::ranges::all_of(readers_,
                          [&](const Reader& reader) { return !reader.is_resident() || Stalled(reader); }))
    Spawn(Role::kResident);
}

void NvmlSource::StartProbes() {
  // One that has yet to leave may be about to turn out stuck.
  const auto has_room = [&] {
    return std::ranges::count(readers_, false, &Reader::is_resident) < kMostProbes &&
           !supervisor_.IsStopping(kNvmlWorker);
  };
  for (unsigned slot = 0; slot < roster_.size(); ++slot) {
    Slot& entry = roster_[slot];
    if (!entry.retry_at || Now() < *entry.retry_at || entry.held || IsBeingRead(slot) || !has_room())
      continue;
    // This also spaces out the tries while no worker can be started.
    entry.retry_at = Now() + RetryDelay(entry.failures);
    if (Reader* probe = Spawn(Role::kProbe)) probe->probed = slot;
  }
  // A library lists the GPUs that it found at its start, so only a fresh one sees one come back.
  if (look_for_missing_at_ && Now() >= *look_for_missing_at_ && has_room()) {
    look_for_missing_at_ = Now() + RetryDelay(INT_MAX);
    if (std::ranges::count(readers_, Role::kRecount, &Reader::role) == 0) Spawn(Role::kRecount);
  }
}

// The newest idle worker stays: it is the one whose library has seen a recovered GPU work.
void NvmlSource::DismissSpareReaders() {
  const bool work_left = round_wanted_ || NextSlot() || (deadline_ && AwaitsSecondLook());
  bool keep_one = !deadline_;
  for (auto reader = readers_.rbegin(); reader != readers_.rend() && !work_left; ++reader) {
    if (!reader->worker.busy() && !reader->is_gone() && !std::exchange(keep_one, false))
      Dismiss(*reader, IdleGrace());
  }
}

NvmlSource::Reader* NvmlSource::Spawn(Role role) {
  if (Now() < not_before_ || (fault_ && supervisor_.IsStopping(kNvmlWorker))) return nullptr;
  if (!StuckOnDriver()) supervisor_.Search();
  roster_.HoldFor(supervisor_.stuck());
  if (const StuckProcess* stuck = StuckOnDriver()) {
    const bool nobody_reads = std::ranges::all_of(
        readers_, [](const Reader& reader) { return reader.is_gone() || !reader.is_resident(); });
    if (stuck->certain() && nobody_reads &&
        (!fault_ || fault_->state != DriverState::kHung || round_wanted_)) {
      FailDriver({DriverState::kHung, CallOf(stuck->name.activity),
                  Format("has not returned in worker {}", stuck->pid)});
    }
    return nullptr;
  }
  Result<Worker> worker = supervisor_.Start(kNvmlWorker, limits_.tick());
  if (!worker) {
    if (readers_.empty()) FailDriver({.detail = worker.error().message});
    not_before_ = Now() + RetryDelay(1);
    return nullptr;
  }
  Reader& reader = readers_.emplace_back(Reader{std::move(*worker), role});
  Assign(reader, std::nullopt);
  return &reader;
}

void NvmlSource::Assign(Reader& reader, std::optional<unsigned> slot) {
  // A lone reader gets the whole round in one request. It stops well before it could count as stalled, so
  // that it never goes on to a GPU which another has taken over.
  Request request{.go_on_for_ms = ToMs(limits_.tick() / 2), .extras = extras_};
  if (slot) request.slots.push_back(*slot);
  if (!slot) request.expected_count = roster_.size();
  for (unsigned next = 0; reader.is_resident() && readers_.size() == 1 && next < roster_.size(); ++next) {
    const Slot& entry = roster_[next];
    const bool is_due = slot ? entry.wanted : round_wanted_ && !entry.retry_at;
    if (next != slot && is_due && !entry.held) request.slots.push_back(next);
  }
  if (request.slots.size() > 1 && !deadline_) reader.listen_at = Now() + kTimeToGatherReplies;
  for (const StuckProcess& stuck : supervisor_.stuck()) {
    if (stuck.name.activity && stuck.name.activity->pci) request.avoid.push_back(*stuck.name.activity->pci);
  }
  reader.worker.Send(ToWire(request));
  NoteStart(reader, slot, Now());
}

void NvmlSource::NoteStart(Reader& reader, std::optional<unsigned> slot, Time asked_at) {
  if (slot) roster_[*slot].wanted = false;
  reader.slot = slot;
  reader.began = Now();
  reader.asked_at = asked_at;
  reader.worker.BeginRequest();
}

void NvmlSource::Dismiss(Reader& reader, Duration grace) {
  if (reader.is_gone()) return;
  if (reader.hears_xids) ++event_gaps_;  // what it had not passed on goes with it
  const bool stuck_in_call = reader.worker.busy() && reader.worker.in_call() >= limits_.patience();
  supervisor_.Dismiss(reader.worker, stuck_in_call ? Supervisor::kShortGrace : grace);
}

void NvmlSource::Reconnect() {
  for (Reader& reader : readers_) {
    if (!reader.worker.busy()) Dismiss(reader, IdleGrace());
  }
  readers_.remove_if(std::mem_fn(&Reader::is_gone));
  BeginRound();
}

void NvmlSource::DismissAll() {
  for (Reader& reader : readers_)
    Dismiss(reader, reader.worker.busy() ? Supervisor::kShortGrace : IdleGrace());
  readers_.clear();
}

void NvmlSource::Detach(Duration grace) {
  for (Reader& reader : readers_) Dismiss(reader, grace);
  readers_.clear();
  roster_.Reset(false);
  driver_ = {};
  fault_.reset();
  stalled_together_ = round_wanted_ = false;
  driver_failures_ = hung_starts_ = 0;
  not_before_ = {};
  look_for_missing_at_.reset();
}

bool NvmlSource::AwaitsSecondLook() const {
  for (unsigned slot = 0; slot < roster_.size(); ++slot) {
    if (roster_[slot].again_at) return true;
  }
  return false;
}

bool NvmlSource::IsBeingRead(unsigned slot) const {
  return std::ranges::any_of(readers_, [&](const Reader& reader) {
    return !reader.is_gone() && (reader.slot == slot || reader.probed == slot);
  });
}

// GPUs behind one PCIe switch fail together, so after a stall the one farthest from it is the best next try.
std::optional<unsigned> NvmlSource::NextSlot() const {
  std::optional<unsigned> best;
  unsigned best_distance = 0;
  for (unsigned slot = 0; slot < roster_.size(); ++slot) {
    if (!roster_[slot].wanted || roster_[slot].held) continue;
    unsigned distance = roster_.size();
    for (const Reader& reader : readers_) {
      if (!reader.is_gone() && reader.slot)
        distance = std::min(distance, std::max(slot, *reader.slot) - std::min(slot, *reader.slot));
    }
    if (best && distance <= best_distance) continue;
    best = slot;
    best_distance = distance;
  }
  return best;
}

bool NvmlSource::Stalled(const Reader& reader) const {
  // Each stall in a row makes the next less of a surprise, and all GPUs must get their turn before the
  // deadline.
  const Duration patience = UnansweredReads() > 2 ? limits_.tick() : limits_.patience();
  return reader.worker.busy() &&
         (reader.worker.in_call() >= patience || reader.worker.on_request() >= 4 * limits_.patience());
}

size_t NvmlSource::UnansweredReads() const {
  return static_cast<size_t>(std::ranges::count_if(readers_, [&](const Reader& reader) {
    return !reader.is_gone() && reader.slot && reader.is_resident() && reader.began >= last_answer_;
  }));
}

// A stuck worker that rules out starting another.
const StuckProcess* NvmlSource::StuckOnDriver() const {
  int idle = 0;
  for (const StuckProcess& stuck : supervisor_.stuck()) {
    if (stuck.name.kind != &kNvmlWorker) continue;
    if (stuck.name.activity ? !stuck.name.activity->slot : ++idle >= kMostStuckIdle) return &stuck;
  }
  return nullptr;
}

// Without persistence mode, the last client to leave waits while each GPU shuts down.
Duration NvmlSource::IdleGrace() const {
  return deadline_ ? std::max<Duration>(*deadline_ - Now(), Supervisor::kShortGrace) : kGraceForSpare;
}

bool NvmlSource::Settled() const {
  const bool about_to_start = round_wanted_ && !fault_ && readers_.empty();
  return !about_to_start && std::ranges::all_of(readers_, [&](const Reader& reader) {
    return !reader.worker.busy() || !reader.is_resident() || Stalled(reader);
  });
}

bool NvmlSource::Finished() const {
  if (std::ranges::any_of(readers_, [](const Reader& reader) { return reader.slot.has_value(); }))
    return false;
  if (deadline_ && Now() >= *deadline_) return std::ranges::none_of(readers_, &Worker::busy, &Reader::worker);
  return !round_wanted_ && !NextSlot() && !AwaitsSecondLook() &&
         std::ranges::all_of(supervisor_.stuck(), &StuckProcess::certain);
}

Time NvmlSource::Watch(std::vector<pollfd>& entries) const {
  Time wake = supervisor_.NextWake().value_or(Time::max());
  const auto wake_by = [&](Time time) {
    if (time > Now()) wake = std::min(wake, time);
  };
  for (const Reader& reader : readers_)
    wake = std::min(wake, Now() < reader.listen_at ? reader.listen_at : reader.worker.Watch(entries));
  for (unsigned slot = 0; slot < roster_.size(); ++slot) {
    wake_by(roster_[slot].retry_at.value_or(wake));
    wake = std::min(wake, roster_[slot].again_at.value_or(wake));
  }
  wake_by(not_before_);
  wake_by(look_for_missing_at_.value_or(wake));
  wake_by(deadline_.value_or(wake));
  return wake;
}

void NvmlSource::Fill(Snapshot& snapshot) {
  snapshot.driver = fault_.value_or(driver_);
  snapshot.gpus = roster_.View();
  if (std::ranges::count(snapshot.gpus, GpuState::kVanished, &Gpu::state) == 0) {
    look_for_missing_at_.reset();
  } else if (!look_for_missing_at_) {
    look_for_missing_at_ = Now() + RetryDelay(1);
  }
  for (Gpu& gpu : snapshot.gpus) {
    const bool out_of_time = deadline_ && Now() >= *deadline_ && !fault_ && gpu.state == GpuState::kNotRead;
    if (out_of_time) gpu.Withdraw(GpuState::kSlow, "the deadline", "passed before its turn came");
  }
  if (!fault_) snapshot.watch.xid_events = heard_.listening;
  snapshot.watch.xid_event_gaps = event_gaps_;
  if (snapshot.driver.state == DriverState::kNotRead && snapshot.driver.detail.empty()) {
    snapshot.driver.detail = "the driver has not answered yet";
  }
  // One hung GPU can hold up the shutdown for all, and is then the whole story.
  const auto& overstay = supervisor_.last_overstay();
  const bool gpu_hung = std::ranges::count(snapshot.gpus, GpuState::kHung, &Gpu::state) > 0;
  const auto is_stopped_on_exit = [](const Gpu& gpu) { return gpu["persistence_mode"].integer() == 0; };
  const int64_t gpus_to_stop =
      std::min<int64_t>(gpus_to_start_, std::ranges::count_if(snapshot.gpus, is_stopped_on_exit));
  if (deadline_ && !fault_ && !gpu_hung && overstay && overstay->name.kind == &kNvmlWorker &&
      overstay->name.activity && overstay->name.activity->call_tag == kShutdown.tag &&
      overstay->grace >= std::max(limits_.call_at_deadline(), gpus_to_stop * kStartOfOneGpu)) {
    snapshot.driver.state = DriverState::kHung;
    snapshot.driver.call = kShutdown.name;
    snapshot.driver.detail = NoReturnAfter(overstay->grace);
  }
}

}  // namespace gpuvet::nvml
