#include "sources/nvml/xid_events.h"

#include <algorithm>

namespace gpuvet::nvml {
namespace {

// In a storm the rest waits for the next sample.
constexpr int kMostEventsAtOnce = 10'000;

}  // namespace

void XidEvents::Register(DevicePass& pass) {
  if (!pass.gpu().id.pci || registered_.contains(pass.device()) || refused_.contains(pass.device())) return;
  Outcome outcome = set_ != nullptr ? Outcome() : pass.library().Call(kEventSetCreate, &set_);
  if (outcome) outcome = pass.Call(kDeviceRegisterEvents, kEventTypeXidCriticalError, set_);
  if (outcome) {
    registered_[pass.device()] = *pass.gpu().id.pci;
    return;
  }
  const Missing why = pass.library().WhyMissing(outcome);
  if (why.why != Absence::kFailed) refused_.insert(pass.device());
  if (why.why != Absence::kUnsupported) why_deaf_ = why;    // a GPU without events is no source that is down
  if (outcome.code == kErrorUnknown) Free(pass.library());  // nvml.h: the set is then in an undefined state
}

HeardXids XidEvents::Collect(Library& library) {
  if (registered_.empty()) return {.listening = why_deaf_};
  HeardXids heard{.listening = true};
  for (int i = 0; i < kMostEventsAtOnce; ++i) {
    EventData event{};
    const Outcome outcome = library.Call(kEventSetWait_v2, set_, &event, 0);
    if (outcome.code == kErrorTimeout) break;
    if (!outcome) {
      why_deaf_ = library.WhyMissing(outcome);
      if (why_deaf_.why == Absence::kUnsupported) why_deaf_ = {};
      heard.listening = why_deaf_;
      Free(library);  // the next readings register anew
      break;
    }
    const auto gpu = registered_.find(event.device);
    if (gpu == registered_.end() || event.eventType != kEventTypeXidCriticalError) continue;
    const auto code = static_cast<int64_t>(event.eventData & 0xFFFFU);
    const auto same = std::ranges::find_if(
        heard.counts, [&](const XidCount& known) { return known.pci == gpu->second && known.code == code; });
    const int64_t earlier = same == heard.counts.end() ? 0 : same->count;
    if (earlier > 0) heard.counts.erase(same);
    heard.counts.push_back({gpu->second, code, earlier + 1});
  }
  return heard;
}

void XidEvents::Free(Library& library) {
  if (set_ != nullptr) library.Call(kEventSetFree, std::exchange(set_, nullptr));
  registered_.clear();
}

}  // namespace gpuvet::nvml
