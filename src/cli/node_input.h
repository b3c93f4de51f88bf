#pragma once

#include "cli/command.h"
#include "sources/collector.h"

// From the common options to a node.
namespace gpuvet {

Status CheckRoot(const CommonOptions& common);
// The config file, and --gpus over it. With --from, only a file that --config names is read.
Result<Settings> LoadSettings(const CommonOptions& common, Settings settings = {});

// For reading the host without the driver.
class HostReader {
 public:
  explicit HostReader(const CommonOptions& common);
  ~HostReader();
  HostSurvey& survey() { return survey_; }

 private:
  Limits limits_;
  Graveyard graveyard_;
  HostSurvey survey_;
};

// For the live node. It also makes stop signals orderly, since workers are about to start.
Result<CollectOptions> PrepareCollection(const CommonOptions& common, const Extras& extras);

// A snapshot or saved nvidia-smi output, which may be compressed.
Result<Snapshot> ReadSavedFile(const std::string& path);

// The file of --from. It is judged by its own settings unless the command line gives others, and never by
// this machine's config file.
Result<Snapshot> ReadSavedNode(const CommonOptions& common);

// The file of --from, or one sample of the live node. It does not return after a stop signal.
Result<Snapshot> ReadNodeOnce(const CommonOptions& common, const Extras& extras = {},
                              const std::string& dcgm_engine = {}, HostExtent host = {},
                              const TenantSources& tenants = {});

}  // namespace gpuvet
