#include "features/profile/record/stolen_time.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/files.h"
#include "base/format.h"
#include "base/text.h"

namespace gpuvet::profile {
namespace {

constexpr int64_t kUsualTickNs = 4'000'000;

// A kernel that does not count gives zeros.
std::optional<int64_t> SchedulerCount(pid_t tid, size_t column) {
  const std::string text = ReadStart(Format("/proc/{}/schedstat", tid), 64);
  const std::vector<std::string_view> words = Words(text);
  const std::optional<int64_t> count = column < words.size() ? ParseInt(words[column]) : std::nullopt;
  return count > 0 ? count : std::nullopt;
}

}  // namespace

int64_t StolenFromMachineNs() {
  constexpr size_t kStealColumn = 8;
  const std::string text = ReadStart("/proc/stat", 256);
  const std::vector<std::string_view> words = Words(text);
  if (words.size() <= kStealColumn) return 0;
  return ParseInt(words[kStealColumn]).value_or(0) * (1'000'000'000 / sysconf(_SC_CLK_TCK));
}

std::optional<int64_t> RunTimeNsOf(pid_t tid) { return SchedulerCount(tid, 0); }
std::optional<int64_t> QueuedTimeNsOf(pid_t tid) { return SchedulerCount(tid, 1); }

void StolenTime::LeavesCpu(int64_t time_ns) {
  on_cpu_ns_ += time_ns - std::exchange(on_since_ns_, std::nullopt).value_or(time_ns);
}

int64_t StolenTime::Weigh(int64_t time_ns, int64_t period_ns) {
  if (!on_since_ns_) GetsCpu(time_ns);
  has_samples_to_check_ = true;
  sampled_ns_ += period_ns;
  const int64_t paid_ns = std::min(owed_ns_, period_ns / 2);
  owed_ns_ -= paid_ns;
  return period_ns - paid_ns;
}

int64_t StolenTime::Check(int64_t time_ns, int64_t run_time_ns, int64_t most_ns) {
  has_samples_to_check_ = false;
  if (on_since_ns_) on_cpu_ns_ += time_ns - *std::exchange(on_since_ns_, time_ns);
  const std::optional<int64_t> before_ns = std::exchange(run_time_ns_, run_time_ns);
  if (!before_ns) {
    on_cpu_ns_ = sampled_ns_ = 0;
    return 0;
  }
  // Neither may fall far behind, as samples do where the kernel's are denied: that would hide later thefts.
  on_cpu_ns_ = std::max(on_cpu_ns_ - (run_time_ns - *before_ns), -kUsualTickNs);
  sampled_ns_ = std::max(sampled_ns_ - (run_time_ns - *before_ns), -kUsualTickNs);
  const int64_t stolen_ns = std::max<int64_t>(std::min(on_cpu_ns_ - kUsualTickNs, most_ns), 0);
  const int64_t sampled_too_ns = std::clamp<int64_t>(sampled_ns_ - kUsualTickNs, 0, stolen_ns);
  on_cpu_ns_ -= stolen_ns;
  sampled_ns_ -= sampled_too_ns;
  owed_ns_ += sampled_too_ns;
  return stolen_ns;
}

}  // namespace gpuvet::profile
