#pragma once

#include <map>
#include <optional>

#include "base/files.h"
#include "sources/host/steps.h"
#include "worker/graveyard.h"
#include "worker/wire.h"

namespace gpuvet::host {

// Runs steps in the host worker, each under a limit. A step that hangs costs only its own result.
class HostSource {
 public:
  HostSource(Graveyard& graveyard, Root root, std::string state_folder)
      : graveyard_(graveyard), root_(std::move(root)), state_folder_(std::move(state_folder)) {}

  template <class In, class Out>
  Section<Out> Run(Step<In, Out> step, const In& input, Duration limit) {
    const Result<std::string> reply =
        Exchange(step.id, ToWire(StepHeader{step.id, root_.folder(), state_folder_}, input), limit);
    if (!reply) return Missing{Absence::kFailed, reply.error().message};
    return FromWire<Section<Out>>(*reply).value_or(
        Missing{Absence::kFailed, "the worker's answer made no sense"});
  }

  void DismissWorker();

 private:
  struct Pause {
    Time until;
    Error reason;
  };

  Result<std::string> Exchange(StepId step, std::string_view request, Duration limit);
  Status Prepare(StepId step);

  Graveyard& graveyard_;
  Root root_;
  std::string state_folder_;
  std::optional<Worker> worker_;
  std::map<uint16_t, Pause> paused_;  // steps that hung lately
};

}  // namespace gpuvet::host
