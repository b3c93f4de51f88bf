#include <poll.h>

#include <set>

#include "base/folders.h"
#include "base/format.h"
#include "base/stop.h"
#include "checks/checks.h"
#include "cli/node_input.h"
#include "cli/output.h"
#include "cli/routes.h"
#include "exporter/listener.h"

namespace gpuvet {
namespace {

constexpr int64_t kDefaultIntervalMs = 30'000;

// Tells standard error of each change in the sources and the GPUs, once.
class ChangeLog {
 public:
  void Note(const Snapshot& snapshot) {
    std::set<std::string> states;
    for (const SourceHealth& source : snapshot.Sources()) {
      Record(states, Format("{} is {}", source.name, source.up ? "up" : "down"), source.detail, true);
    }
    for (const Gpu& gpu : snapshot.gpus) {
      if (gpu.state == GpuState::kNotRead) continue;
      const std::string detail = gpu.call.empty() ? "" : Format("{}: {}", gpu.call, gpu.detail);
      Record(states, Format("{} is {}", gpu.id.Label(), NameOf(gpu.state)), detail,
             !gpu.ok() || any_gpu_was_down_);
    }
    if (!snapshot.not_remembered.empty())
      Record(states, "faults are not remembered across restarts", snapshot.not_remembered, true);
    any_gpu_was_down_ = std::ranges::any_of(
        snapshot.gpus, [](const Gpu& gpu) { return !gpu.ok() && gpu.state != GpuState::kNotRead; });
    states_ = std::move(states);
  }

 private:
  void Record(std::set<std::string>& states, const std::string& state, const std::string& detail,
              bool worth_saying) const {
    states.insert(state);
    // A log that nobody reads must not stop the sampling.
    pollfd log{STDERR_FILENO, POLLOUT, 0};
    if (worth_saying && !states_.contains(state) && poll(&log, 1, 0) == 1)
      Say(detail.empty() ? state : Format("{} ({})", state, detail));
  }

  std::set<std::string> states_;
  bool any_gpu_was_down_ = false;
};

class ServeCommand : public Command {
 public:
  [[nodiscard]] Help help() const override {
    return {"serve", "Serve the GPUs' metrics to Prometheus",
            "  gpuvet serve\n"
            "  gpuvet serve -a 127.0.0.1:9400 -c 5000\n"
            "  gpuvet serve --once --output /var/lib/node_exporter/gpu.prom"};
  }

  std::vector<Option> Options() override {
    return {{"-a,--address", "ADDR", "Where to listen (default :9400)", &address_},
            {"-c,--collect-interval", "MS", "The time between samples (default 30000)",
             Option::Whole{&interval_ms_, 1, 86'400'000}},
            {"--once", "", "Print one scrape and exit", &once_},
            {"--output", "FILE", "With --once: write it there, atomically", &output_}};
  }

  int Run(const CommonOptions& common) override {
    if (!output_.empty() && !once_) return Fail(kExitUsage, {"--output needs --once"});
    if (common.from.empty()) metrics_.hostname = EnvironmentOr("NODE_NAME", "");
    if (!once_) return common.from.empty() ? ServeLive(common) : ServeSaved(common);
    const Result<Snapshot> snapshot = ReadNodeOnce(common);
    if (!snapshot) return Fail(kExitUsage, snapshot.error());
    return Emit(RenderMetrics(*snapshot, RunChecks(*snapshot), metrics_), output_);
  }

 private:
  static HttpServer Start(Fd listener, Routes& routes) {
    Say(Format("serving http://{}/metrics", AddressOf(listener)));
    return {std::move(listener), [&routes](std::string_view path) { return routes.Answer(path); }};
  }

  int ServeSaved(const CommonOptions& common) {
    Result<Snapshot> snapshot = ReadSavedNode(common);
    if (!snapshot) return Fail(kExitUsage, snapshot.error());
    Result<Fd> listener = Listen(address_);
    if (!listener) return Fail(kExitUsage, listener.error());
    Routes routes(metrics_, std::nullopt);
    routes.Publish(std::move(*snapshot));
    CatchStopSignals();
    const HttpServer server = Start(std::move(*listener), routes);
    while (!StopRequested()) poll(nullptr, 0, 1000);
    return kExitOk;
  }

  int ServeLive(const CommonOptions& common) {
    Result<CollectOptions> options = PrepareCollection(common, {});
    if (!options) return Fail(kExitUsage, options.error());
    Result<Fd> listener = Listen(address_);
    if (!listener) return Fail(kExitUsage, listener.error());
    options->interval = FromMs(interval_ms_.value_or(kDefaultIntervalMs));
    Routes routes(metrics_, 2 * *options->interval + options->timeout);
    Collector collector(*options);

    // The first snapshot comes within moments, with or without the driver. Until then clients wait in the
    // queue.
    std::optional<Snapshot> snapshot = collector.Next();
    if (!snapshot) return kExitOk;
    routes.Publish(*snapshot);
    const HttpServer server = Start(std::move(*listener), routes);
    for (ChangeLog log; snapshot; snapshot = collector.Next()) {
      log.Note(*snapshot);
      routes.Publish(std::move(*snapshot));
    }
    return kExitOk;
  }

  std::string address_ = ":9400";
  std::optional<int64_t> interval_ms_;
  bool once_ = false;
  std::string output_;
  MetricsOptions metrics_;
};

}  // namespace

std::unique_ptr<Command> MakeServeCommand() { return std::make_unique<ServeCommand>(); }

}  // namespace gpuvet
