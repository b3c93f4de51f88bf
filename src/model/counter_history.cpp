#include "model/counter_history.h"

#include <algorithm>

namespace gpuvet {
namespace {

constexpr int64_t kWindowMs = 60'000;
constexpr std::array<Field, 5> kWatched = {"pcie_replays", "nvlink_flit_errors", "nvlink_data_errors",
                                           "nvlink_replays", "nvlink_recoveries"};

}  // namespace

bool CounterHistory::Update(Gpu& gpu, int64_t since_boot_ms) {
  const std::string name = gpu.id.uuid + (gpu.id.pci ? "@" + gpu.id.pci->KernelForm() : "");
  bool changed = false;
  for (const Field field : kWatched) {
    const auto value = gpu[field].integer();
    // Past this a counter is garbage, and the files could not hold it.
    if (name.empty() || !value || *value < 0 || *value > 1'000'000'000'000) continue;
    const Mark now{since_boot_ms, *value};
    const auto counter = std::ranges::find_if(
        counters, [&](const Counter& known) { return known.field == field.info().key && known.gpu == name; });
    if (counter == counters.end()) {
      counters.push_back({name, std::string(field.info().key), now, now});
      changed = true;
    } else if (now.value < counter->newer.value) {  // the GPU was reset
      counter->older = counter->newer = now;
      changed = true;
    } else {
      if (now.since_boot_ms - counter->newer.since_boot_ms >= kWindowMs) {
        counter->older = std::exchange(counter->newer, now);
        changed = true;
      }
      const int64_t interval_ms = now.since_boot_ms - counter->older.since_boot_ms;
      if (interval_ms > 0)
        gpu.deltas.push_back({counter->field, now.value - counter->older.value, interval_ms});
    }
  }
  return changed;
}

}  // namespace gpuvet
