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
  struct View {
    bool released = false;
    Time valid_until;
    std::optional<Snapshot> amended;  // where readings had to be withdrawn
    Report report;
    std::shared_ptr<const std::string> metrics;
  };
  struct Publication {
    Snapshot snapshot;
    std::shared_ptr<const MetricsOptions> options;
    RecentEvents recent;
    Time at;
    // The server's thread alone uses it. It is here so that it goes with its sample, and not during a scrape.
    View view;

    [[nodiscard]] const Snapshot& served() const { return view.amended ? *view.amended : snapshot; }
  };

  std::shared_ptr<Publication> Latest();
  void Refresh(Publication& latest) const;

  EventHistory history_;  // the main thread's alone
  std::optional<Duration> max_age_;
  std::mutex mutex_;
  std::shared_ptr<Publication> latest_;
};

}  // namespace gpuvet
