#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "exporter/http_server.h"
#include "exporter/metrics.h"

namespace gpuvet {

// What `serve` answers. The main thread publishes snapshots, and the server's thread judges and renders each
// when it is first asked for. The two share one pointer, so a scrape never waits for the driver.
class Routes {
 public:
  // Without `max_age` the node is a saved one: its readings do not age, and no release concerns it.
  Routes(EventWindows windows, std::optional<Duration> max_age) : history_(windows), max_age_(max_age) {}

  void Publish(Snapshot snapshot, std::shared_ptr<const MetricsOptions> options);
  HttpResponse Answer(std::string_view path);

 private:
  struct Publication {
    Snapshot snapshot;
    std::shared_ptr<const MetricsOptions> options;
    RecentEvents recent;
    Time at;
  };
  struct View {
    std::shared_ptr<const Publication> source;
    bool released = false;
    Time valid_until;
    std::optional<Snapshot> amended;  // where readings had to be withdrawn
    Report report;
    std::shared_ptr<const std::string> metrics;

    [[nodiscard]] const Snapshot& snapshot() const { return amended ? *amended : source->snapshot; }
  };

  std::shared_ptr<const Publication> Latest();
  void Refresh();

  EventHistory history_;  // the main thread's alone
  std::optional<Duration> max_age_;
  std::mutex mutex_;
  std::shared_ptr<const Publication> latest_;
  View view_;  // the server's thread alone
};

}  // namespace gpuvet
