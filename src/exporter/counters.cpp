#include "exporter/counters.h"

#include "base/format.h"

namespace gpuvet {

std::vector<Counter> DefaultCounters() {
  static constexpr std::array<Field, 20> kDefaults = {"sm_clock_mhz",
                                                      "memory_clock_mhz",
                                                      "memory_temperature_c",
                                                      "temperature_c",
                                                      "power_w",
                                                      "energy_mj",
                                                      "pcie_replays",
                                                      "utilization_percent",
                                                      "memory_busy_percent",
                                                      "encoder_percent",
                                                      "decoder_percent",
                                                      "last_xid",
                                                      "memory_free_mib",
                                                      "memory_used_mib",
                                                      "memory_reserved_mib",
                                                      "nvlink_mb_per_s",
                                                      "vgpu_licensed",
                                                      "remapped_rows_uncorrected",
                                                      "remapped_rows_corrected",
                                                      "row_remap_failed"};
  std::vector<Counter> counters;
  for (const Field field : kDefaults) {
    const FieldInfo& info = field.info();
    // The NVLink figure is a rate, but dashboards know it as a counter.
    const bool counter = info.type == FieldType::kCounter || field == Field("nvlink_mb_per_s");
    counters.push_back(
        {std::string(info.dcgm_name), counter ? "counter" : "gauge",
         info.unit.empty() ? Format("{}.", info.label) : Format("{} (in {}).", info.label, info.unit),
         field});
  }
  return counters;
}

}  // namespace gpuvet
