#include "sources/host/state_files.h"

#include "model/kernel_event.h"
#include "model/state_file.h"
#include "sources/host/pci_bus.h"

namespace gpuvet::host {
namespace {

constexpr StateFile kFaultsFile{"/faults.json", "gpuvet-faults", 1};
constexpr StateFile kCountersFile{"/counters.json", "gpuvet-counters", 1};
constexpr StateFile kGpusFile{"/gpus.json", "gpuvet-gpus", 1};

constexpr size_t kMostFaultsOfEarlierBoots = 500;

struct FaultList {
  std::vector<LoggedFault> faults;
  bool operator==(const FaultList&) const = default;
  static void Describe(auto& self, auto& visit) { visit("faults", self.faults); }
};

struct CardList {
  std::vector<KnownGpu> gpus;
  bool operator==(const CardList&) const = default;
  static void Describe(auto& self, auto& visit) { visit("gpus", self.gpus); }
};

void DropOldest(std::vector<LoggedFault>& faults, const std::string& boot_id) {
  auto earlier = static_cast<size_t>(
      std::ranges::count_if(faults, [&](const LoggedFault& fault) { return fault.boot_id != boot_id; }));
  std::erase_if(faults, [&](const LoggedFault& fault) {
    return fault.boot_id != boot_id && earlier-- > kMostFaultsOfEarlierBoots;
  });
}

// Whoever has read the line in the log may see all of it.
void RestoreText(const FaultUpdate& update, LoggedFault& fault) {
  const auto take = [&](const LoggedFault& seen) {
    if (seen.SameFault(fault) && seen.position == fault.position) fault.text = seen.text;
  };
  for (const LoggedFault& known : update.known) take(known);
  for (const Sighting& sighting : update.sightings) take(sighting.latest);
}

}  // namespace

RememberedFaults SyncFaults(const std::string& folder, const FaultUpdate& update) {
  auto [list, saved] =
      ChangeState<FaultList>(folder, kFaultsFile, FromMs(update.lock_patience_ms), [&](FaultList& stored) {
        RecordSightings(stored.faults, update.sightings);
        MergeFaults(stored.faults, update.known);
        DropOldest(stored.faults, update.boot_id);
        // Every user can read the file, also those from whom the log and others' processes are hidden.
        for (LoggedFault& fault : stored.faults) fault.text = WithoutProcess(fault.text);
      });
  std::erase_if(list.faults, [&](const LoggedFault& fault) { return fault.boot_id != update.boot_id; });
  for (LoggedFault& fault : list.faults) RestoreText(update, fault);
  return {std::move(list.faults), saved ? "" : saved.error().message, FindSetAside(folder)};
}

RememberedGpus SyncGpus(const Root& root, const std::string& folder, GpuUpdate update) {
  GpuNews& news = update.news;
  if (!news.present_is_from_bus && IsConfined(root)) news.present.reset();
  auto [list, saved] =
      ChangeState<CardList>(folder, kGpusFile, FromMs(update.lock_patience_ms), [&](CardList& stored) {
        const std::vector<KnownGpu> before = stored.gpus;
        ApplyNews(news, stored.gpus);
        for (KnownGpu& card : stored.gpus) {
          for (Repair& repair : card.repairs) repair.evidence = WithoutProcess(repair.evidence);
        }
        if (stored.gpus == before) return;
        for (KnownGpu& card : stored.gpus) {
          if (card.slot.empty() && card.id.pci && !card.gone) card.slot = SlotOf(root, *card.id.pci);
        }
      });
  std::erase_if(list.gpus, [](const KnownGpu& card) { return card.gone; });
  for (KnownGpu& card : list.gpus) card.absent = IsAbsent(card, list.gpus, news);
  return {std::move(list.gpus), saved ? "" : saved.error().message, FindSetAside(folder)};
}

CounterHistory LoadCounters(const std::string& folder) {
  return LoadState<CounterHistory>(folder, kCountersFile).value_or({});
}

void SaveCounters(const std::string& folder, const CounterHistory& history) {
  (void)SaveState(folder, kCountersFile, history);
}

}  // namespace gpuvet::host
