// The simulated driver's performance monitor and events.
#include <chrono>
#include <cstdlib>
#include <map>
#include <span>

#include "calls.h"

using namespace gpuvet::nvml;
using namespace sim;

struct gpuvet::nvml::GpmSampleHandle {
  Device device = nullptr;
  std::string uuid;
  std::chrono::steady_clock::time_point taken_at;
};

// For each GPU that is registered, how much of its "xid_events" has been told. Earlier ones never are.
struct gpuvet::nvml::EventSetHandle {
  std::map<int, size_t> told;
};

namespace {

Return TakeSample(Call call, Device device, GpmSample sample) {
  if (!call.Fetch("gpm")) return call;
  *sample = {device, std::string(Lookup(GpuOf(device), PrefixOf(device) + "uuid").value_or("")),
             std::chrono::steady_clock::now()};
  return kSuccess;
}

}  // namespace

SIM_FUNCTION(GpmQueryDeviceSupport, Device device, GpmSupport* support) {
  support->isSupportedDevice = Lookup(GpuOf(device), "gpm") ? 1 : 0;
  return Call(device, __func__).Version(support->version, kGpmSupportVersion);
}

SIM_FUNCTION(GpmSampleAlloc, GpmSample* sample) {
  *sample = new GpmSampleHandle;
  ++live_gpm_samples;
  return kSuccess;
}

SIM_FUNCTION(GpmSampleFree, GpmSample sample) {
  delete sample;
  --live_gpm_samples;
  return kSuccess;
}

SIM_FUNCTION(GpmSampleGet, Device device, GpmSample sample) {
  return TakeSample(Call(device, __func__), device, sample);
}

SIM_FUNCTION(GpmMigSampleGet, Device device, unsigned instance, GpmSample sample) {
  for (int index = 0; index < 7; ++index) {
    Device mig = HandleOf(GpuOf(device), index);
    if (Lookup(GpuOf(device), PrefixOf(mig) + "id") == std::to_string(instance))
      return TakeSample(Call(device, __func__), mig, sample);
  }
  return kErrorInvalidArgument;
}

// A metric is "gpmID". Samples of different things, or too close together, are logged as a misuse.
SIM_FUNCTION(GpmMetricsGet, gpuvet::nvml::GpmMetricsGet* request) {
  const GpmSampleHandle& first = *request->sample1;
  const GpmSampleHandle& second = *request->sample2;
  if (first.uuid != second.uuid || second.taken_at - first.taken_at <= std::chrono::milliseconds(100))
    Log("misuse");
  for (GpmMetric& metric : std::span(request->metrics).first(request->numMetrics)) {
    Call call(second.device, "GpmMetricsGet");
    if (const auto value = call.Fetch(Indexed("gpm", metric.metricId)))
      metric.value = strtod(std::string(*value).c_str(), nullptr);
    metric.nvmlReturn = call;
  }
  return kSuccess;
}

SIM_FUNCTION(EventSetCreate, EventSet* set) {
  *set = new EventSetHandle;
  return kSuccess;
}

SIM_FUNCTION(EventSetFree, EventSet set) {
  delete set;
  return kSuccess;
}

SIM_FUNCTION(DeviceRegisterEvents, Device device, uint64_t /*types*/, EventSet set) {
  Call call(device, __func__);
  if (call.Fetch("xid_events")) set->told[GpuOf(device)] = List(GpuOf(device), "xid_events").size();
  return call;
}

SIM_FUNCTION(EventSetWait_v2, EventSet set, EventData* event, unsigned /*timeout_ms*/) {
  if (const Return code = Call(kNoGpu, __func__)) return code;
  for (auto& [gpu, told] : set->told) {
    const std::vector<std::string> xids = List(gpu, "xid_events");
    if (told >= xids.size()) continue;
    *event = {HandleOf(gpu), kEventTypeXidCriticalError, static_cast<uint64_t>(ToNumber(xids[told++]))};
    return kSuccess;
  }
  return kErrorTimeout;
}
