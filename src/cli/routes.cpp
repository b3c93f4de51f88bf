#include "cli/routes.h"

#include "checks/checks.h"
#include "exporter/page.h"
#include "render/json.h"
#include "worker/release_lock.h"

namespace gpuvet {
namespace {

// A sample is published at every interval whatever the driver does. This is room for slow steps on the host.
constexpr Duration kSamplerSlack = 1min;

std::shared_ptr<const std::string> Share(std::string text) {
  return std::make_shared<const std::string>(std::move(text));
}

}  // namespace

void Routes::Publish(Snapshot snapshot, std::shared_ptr<const MetricsOptions> options) {
  RecentEvents recent = history_.Update(snapshot, Now());
  auto publication = std::make_shared<const Publication>(
      Publication{std::move(snapshot), std::move(options), std::move(recent), Now()});
  const std::lock_guard lock(mutex_);
  latest_.swap(publication);
}

std::shared_ptr<const Routes::Publication> Routes::Latest() {
  const std::lock_guard lock(mutex_);
  return latest_;
}

void Routes::Refresh() {
  const auto latest = Latest();
  // Asked here too, so that the very first scrape of a release's command sees it.
  const bool released = max_age_ && LookForRelease().active;
  if (latest == view_.source && released == view_.released && Now() < view_.valid_until) return;

  view_ = {.source = latest, .released = released, .valid_until = Time::max()};
  const Time now = Now();
  bool any_stale = false;
  for (const Gpu& gpu : latest->snapshot.gpus) {
    if (!max_age_ || !gpu.ok()) continue;
    const Time stale_at = latest->at - FromMs(gpu.age_ms) + *max_age_;
    any_stale = any_stale || stale_at <= now;
    if (stale_at > now) view_.valid_until = std::min(view_.valid_until, stale_at);
  }
  if (released || any_stale) {
    view_.amended = latest->snapshot;
    released ? view_.amended->MarkReleased() : view_.amended->WithdrawStale(now - latest->at, *max_age_);
  }
  view_.report = RunChecks(view_.snapshot());
}

HttpResponse Routes::Answer(std::string_view path) {
  if (path == "/health") {
    const bool samples = !max_age_ || Now() - Latest()->at < *max_age_ + kSamplerSlack;
    return samples ? HttpResponse::Text(200, "OK\n")
                   : HttpResponse::Text(503, "The exporter has stopped sampling.\n");
  }
  if (path != "/metrics" && path != "/check" && path != "/")
    return HttpResponse::Text(404, "Try /, /metrics, /check or /health.\n");
  Refresh();
  if (path == "/")
    return {200, "text/html; charset=utf-8", Share(RenderPage(view_.snapshot(), view_.report))};
  if (path == "/check") {
    return {view_.report.verdict() == Verdict::kFail ? 503U : 200U, "application/json",
            Share(PublicReportAsJson(view_.report))};
  }
  if (!view_.metrics)
    view_.metrics =
        Share(RenderMetrics(view_.snapshot(), view_.report, *view_.source->options, view_.source->recent));
  return {200, "text/plain; version=0.0.4; charset=utf-8", view_.metrics};
}

}  // namespace gpuvet
