#include "sources/nvml/gpm.h"

#include <algorithm>
#include <cmath>

#include "base/files.h"
#include "base/format.h"

namespace gpuvet::nvml {
namespace {

// Tensor activity is that of any tensor pipe, as in DCGM, although old help texts say HMMA.
constexpr auto kMetrics = std::to_array<std::pair<Field, unsigned>>({
    {Field("engine_active_ratio"), kGpmMetricGraphicsUtil},
    {Field("sm_active_ratio"), kGpmMetricSmUtil},
    {Field("sm_occupancy_ratio"), kGpmMetricSmOccupancy},
    {Field("tensor_active_ratio"), kGpmMetricAnyTensorUtil},
    {Field("tensor_imma_active_ratio"), kGpmMetricImmaTensorUtil},
    {Field("tensor_hmma_active_ratio"), kGpmMetricHmmaTensorUtil},
    {Field("tensor_dfma_active_ratio"), kGpmMetricDfmaTensorUtil},
    {Field("dram_active_ratio"), kGpmMetricDramBwUtil},
    {Field("fp64_active_ratio"), kGpmMetricFp64Util},
    {Field("fp32_active_ratio"), kGpmMetricFp32Util},
    {Field("fp16_active_ratio"), kGpmMetricFp16Util},
    {Field("integer_active_ratio"), kGpmMetricIntegerUtil},
    {Field("pcie_tx_bytes_per_s"), kGpmMetricPcieTxPerSec},
    {Field("pcie_rx_bytes_per_s"), kGpmMetricPcieRxPerSec},
    {Field("nvlink_tx_bytes_per_s"), kGpmMetricNvlinkTotalTxPerSec},
    {Field("nvlink_rx_bytes_per_s"), kGpmMetricNvlinkTotalRxPerSec},
});
static_assert(std::ssize(kMetrics) ==
                  std::count_if(kFields.begin(), kFields.end(),
                                [](const FieldInfo& info) { return info.cost == Cost::kProfiling; }),
              "each profiling field needs a row here");

// NVML gives shares in percent, and rates in MiB a second.
Reading Convert(const Library& library, Field field, const GpmMetric& metric) {
  if (metric.nvmlReturn != kSuccess) return library.WhyMissing({metric.nvmlReturn, kGpmMetricsGet.name});
  const bool share = field.info().type == FieldType::kReal;
  // Rounding can take a share a little past 100.
  if (!std::isfinite(metric.value) || metric.value < 0 || metric.value > (share ? 105 : 1e9)) {
    return Missing{Absence::kFailed, Format("the driver gave the impossible value {}", metric.value)};
  }
  return share ? Reading::Real(std::min(metric.value / 100, 1.0))
               : Reading::Integer(static_cast<int64_t>(metric.value * kMiB));
}

Outcome Compare(Library& library, GpmSample earlier, GpmSample later,
                std::vector<std::pair<Field, Reading>>& readings) {
  GpmMetricsGet request{kGpmMetricsGetVersion, static_cast<unsigned>(readings.size()), earlier, later};
  for (size_t i = 0; i < readings.size(); ++i) {
    const unsigned id =
        std::ranges::find(kMetrics, readings[i].first, &std::pair<Field, unsigned>::first)->second;
    // An entry that the library leaves alone stays "not a number", and cannot pass as a zero.
    request.metrics[i] = {.metricId = id, .value = std::nan("")};
  }
  const Outcome outcome = library.Call(kGpmMetricsGet, &request);
  for (size_t i = 0; outcome && i < readings.size(); ++i)
    readings[i].second = Convert(library, readings[i].first, request.metrics[i]);
  return outcome;
}

}  // namespace

void GpmSampler::Advance(DevicePass& pass, std::optional<unsigned> instance, const std::vector<Field>& wanted,
                         Track& track) {
  // Sampled faster than the monitor allows, the last result stands.
  if (track.previous_at && Now() - *track.previous_at < kShortestGpmInterval) return;
  track.readings.clear();
  for (const Field field : wanted) {
    if (!instance || field.info().per_instance)
      track.readings.emplace_back(field, Missing{Absence::kNotRead, "a first sample has no interval"});
  }
  Library& library = pass.library();
  Outcome outcome = track.spare != nullptr ? Outcome() : library.Call(kGpmSampleAlloc, &track.spare);
  if (outcome)
    outcome = instance ? pass.Call(kGpmMigSampleGet, *instance, track.spare)
                       : pass.Call(kGpmSampleGet, track.spare);
  const Time taken_at = Now();
  if (outcome && track.previous_at) outcome = Compare(library, track.previous, track.spare, track.readings);
  if (outcome) {
    track.state = track.previous_at ? Profiling::kOk : Profiling::kWarmingUp;
    track.previous_at = taken_at;
    std::swap(track.previous, track.spare);
    return;
  }
  track.state = outcome.code == kErrorInUse ? Profiling::kBusy : Profiling::kUnavailable;
  track.previous_at.reset();
  for (auto& entry : track.readings) entry.second = library.WhyMissing(outcome);
}

void GpmSampler::Read(DevicePass& pass, const std::vector<std::string>& instance_uuids,
                      const std::vector<Field>& wanted) {
  Gpu& gpu = pass.gpu();
  GpmSupport support{kGpmSupportVersion, 0};
  if (!pass.Call(kGpmQueryDeviceSupport, &support) || support.isSupportedDevice == 0) {
    return gpu.WithholdProfiling(Profiling::kNoGpm, {Absence::kUnsupported});
  }
  std::map<std::string, Track> current;
  gpu.profiling = Profiling::kUnavailable;
  // Ids are used again after a reconfiguration, and a sample of the old instance must not meet one of the
  // new.
  const auto read = [&](const std::string& key, std::optional<unsigned> instance, Readings& readings) {
    auto kept = tracks_.extract(key);
    Track& track = kept.empty() ? current[key] : current.insert(std::move(kept)).position->second;
    Advance(pass, instance, wanted, track);
    for (const auto& [field, reading] : track.readings) readings[field] = reading;
    if (track.state != Profiling::kUnavailable && gpu.profiling != Profiling::kWarmingUp)
      gpu.profiling = track.state;
  };
  read(Format("{} {}", gpu.id.uuid, gpu["mig_mode"].integer().value_or(0)), std::nullopt, gpu.readings);
  for (size_t i = 0; i < gpu.instances.size(); ++i) {
    MigInstance& instance = gpu.instances[i];
    read(Format("{} {} {} {}", gpu.id.uuid, instance.id, instance.profile, instance_uuids[i]),
         static_cast<unsigned>(instance.id), instance.readings);
  }
  Free(pass.library());
  tracks_ = std::move(current);
}

void GpmSampler::Free(Library& library) {
  for (const auto& entry : std::exchange(tracks_, {})) {
    for (GpmSample sample : {entry.second.previous, entry.second.spare}) {
      if (sample != nullptr) library.Call(kGpmSampleFree, sample);
    }
  }
}

}  // namespace gpuvet::nvml
