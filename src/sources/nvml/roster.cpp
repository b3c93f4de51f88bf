#include "sources/nvml/roster.h"

#include <algorithm>

#include "base/format.h"
#include "sources/nvml/functions.h"

namespace gpuvet::nvml {
namespace {

bool IsAnonymous(const GpuId& id) { return !id.pci && id.uuid.empty(); }

bool NeedsQuarantine(GpuState state) {
  return state == GpuState::kHung || state == GpuState::kCrashed || state == GpuState::kLost ||
         state == GpuState::kFailed;
}

// DCGM's "MB/s": KiB a second, divided by 1000.
Reading DataRate(const Reading& earlier_kib, const Reading& later_kib, Duration interval) {
  if (!later_kib.has_value()) return later_kib;
  if (!earlier_kib.has_value() || *later_kib.number() < *earlier_kib.number() || interval < 1ms) {
    return Missing{Absence::kNotRead, "a rate needs two samples"};
  }
  const double seconds = std::chrono::duration<double>(interval).count();
  return Reading::Integer(
      static_cast<int64_t>(std::min((*later_kib.number() - *earlier_kib.number()) / seconds / 1000, 1e18)));
}

}  // namespace

Duration RetryDelay(int failures) { return std::clamp(failures, 1, 6) * 1s; }

void Roster::Resize(unsigned count) {
  if (count == size()) return;
  slots_.assign(count, {});
  for (unsigned slot = 0; slot < count; ++slot) slots_[slot].gpu.id.index = slot;
}

void Roster::Identify(unsigned slot, GpuId id) {
  GpuId& held = slots_[slot].gpu.id;
  if (IsAnonymous(id)) return;
  if (id.SameGpu(held)) id.FillFrom(held);
  for (Slot& other : slots_) {
    if (&other != &slots_[slot] && id.pci && id.pci == other.gpu.id.pci)
      other.gpu = {.id = {.index = other.gpu.id.index}};
  }
  if (id.uuid != held.uuid || id.pci != held.pci) slots_[slot].gpu = {};
  held = std::move(id);
}

void Roster::Record(unsigned slot, Gpu gpu) {
  Identify(slot, gpu.id);
  Slot& entry = slots_[slot];
  gpu.id = entry.gpu.id;
  if (gpu.ok()) {
    gpu["nvlink_mb_per_s"] = DataRate(entry.gpu["nvlink_kib"], gpu["nvlink_kib"], Now() - entry.read_at);
    gpu["nvlink0_mb_per_s"] = DataRate(entry.gpu["nvlink0_kib"], gpu["nvlink0_kib"], Now() - entry.read_at);
  }
  entry.failures = NeedsQuarantine(gpu.state) ? entry.failures + 1 : 0;
  entry.retry_at = entry.failures > 0 ? std::optional(Now() + RetryDelay(entry.failures)) : std::nullopt;
  entry.gpu = std::move(gpu);
  entry.read_at = Now();
  entry.wanted = false;
}

void Roster::Blame(unsigned slot, GpuState state, std::string call, std::string detail) {
  Record(slot,
         {.id = slots_[slot].gpu.id, .state = state, .call = std::move(call), .detail = std::move(detail)});
}

void Roster::Reset(bool keep_hangs) {
  for (Slot& slot : slots_) {
    if (!keep_hangs || slot.gpu.state != GpuState::kHung) slot.gpu.Withdraw(GpuState::kNotRead);
    slot = {.gpu = std::move(slot.gpu)};
  }
}

// The stuck worker may have seen other numbers, so its index is trusted only until an address says otherwise.
std::optional<unsigned> Roster::SlotOf(const Activity& stuck) const {
  for (unsigned slot = 0; stuck.pci && slot < size(); ++slot) {
    if (stuck.pci->SameDevice(slots_[slot].gpu.id.pci)) return slot;
  }
  if (!stuck.slot || *stuck.slot >= size() || (stuck.pci && slots_[*stuck.slot].gpu.id.pci))
    return std::nullopt;
  return stuck.slot;
}

void Roster::HoldFor(const std::vector<Undead>& undead) {
  std::vector<bool> held(size());
  for (const Undead& worker : undead) {
    if (worker.name.kind != &kNvmlWorker || !worker.name.activity) continue;
    const Activity& stuck = *worker.name.activity;
    const auto slot = SlotOf(stuck);
    if (!slot) continue;
    held[*slot] = true;
    Slot& entry = slots_[*slot];
    if (!worker.certain() || entry.gpu.state == GpuState::kHung) continue;
    if (!entry.gpu.id.pci) entry.gpu.id.pci = stuck.pci;
    Blame(*slot, GpuState::kHung, std::string(CallName(stuck.call_tag)),
          Format("has not returned in worker {}", worker.pid));
  }
  for (unsigned slot = 0; slot < size(); ++slot) {
    Slot& entry = slots_[slot];
    if (entry.held && !held[slot] && !entry.retry_at) entry.wanted = true;
    entry.held = held[slot];
  }
}

std::vector<Gpu> Roster::View() {
  std::vector<Gpu> gpus;
  std::vector<Gpu*> anonymous;
  gpus.reserve(slots_.size() + known_.size());
  for (const Slot& slot : slots_) {
    Gpu& gpu = gpus.emplace_back(slot.gpu);
    if (gpu.ok()) gpu.age_ms = ToMs(Now() - slot.read_at);
    if (IsAnonymous(gpu.id)) anonymous.push_back(&gpu);
  }
  std::vector<GpuId> absent = known_;
  std::erase_if(absent, [&](const GpuId& id) {
    return std::ranges::any_of(gpus,
                               [&](const Gpu& gpu) { return !IsAnonymous(gpu.id) && gpu.id.SameGpu(id); });
  });
  // The library keeps its order, so where the numbers agree, the nameless ones are the absent ones.
  if (absent.size() == anonymous.size()) {
    for (size_t i = 0; i < absent.size(); ++i) anonymous[i]->id.FillFrom(absent[i]);
    absent.clear();
  }

  // While a GPU is away, the others keep their indexes, and so their series.
  for (Gpu& gpu : gpus) {
    const auto earlier = std::ranges::find_if(
        known_, [&](const GpuId& id) { return !IsAnonymous(gpu.id) && id.SameGpu(gpu.id); });
    if (earlier == known_.end()) continue;
    if (!absent.empty()) gpu.id.index = earlier->index;
    gpu.id.FillFrom(*earlier);
  }
  const bool undecided =
      std::ranges::any_of(anonymous, [](const Gpu* gpu) { return gpu->state == GpuState::kNotRead; });
  for (const GpuId& id : absent)
    gpus.push_back({.id = id, .state = undecided ? GpuState::kNotRead : GpuState::kVanished});
  std::ranges::stable_sort(gpus, {}, [](const Gpu& gpu) { return gpu.id.index; });

  known_.clear();
  for (const Gpu& gpu : gpus) {
    if (!IsAnonymous(gpu.id)) known_.push_back(gpu.id);
  }
  return gpus;
}

}  // namespace gpuvet::nvml
