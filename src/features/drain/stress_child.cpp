#include "features/drain/stress_child.h"

#include <sys/wait.h>

#include "base/processes.h"
#include "base/run_program.h"
#include "base/stop.h"
#include "findings/catalogue.h"
#include "node/read_node.h"
#include "snapshot/json_codec.h"

namespace gpuvet {
namespace {

// The tensor cores, the ordinary cores, the memory and the link to the host.
constexpr auto kTestLoads = Names("tensor", "fp32", "memory", "pcie-rx");
// These tell of the hook's environment or of another user of the GPU, and nothing of the hardware.
constexpr auto kNotOfHardware = Names("libcuda", "cuda.driver-too-old", "cuda.no-device", "cuda.device-busy",
                                      "cuda.out-of-memory", "cuda.jit-failed");

struct StressAnswer {
  std::vector<Finding> findings;
  std::vector<Skipped> skipped;
  std::string stopped;

  static void Describe(auto& self, auto& visit) {
    visit("findings", self.findings);
    visit("skipped", self.skipped);
    visit("stopped", self.stopped);
  }
};

// Its messages come through the same pipe, before or after the document.
std::optional<StressAnswer> ReadStressAnswer(const std::string& output) {
  const size_t begin = ("\n" + output).find("\n{");
  const size_t end = output.rfind("\n}");
  if (begin == std::string::npos || end == std::string::npos || end < begin) return std::nullopt;
  const Result<Json> json = ParseJson(output.substr(begin, end + 2 - begin));
  StressAnswer answer;
  if (!json || !JsonReader::Read(*json, answer)) return std::nullopt;
  return answer;
}

std::vector<std::string> StressCommandLine(NodeOptions node, const std::vector<GpuId>& gpus,
                                           int64_t seconds) {
  std::vector<std::string> uuids(gpus.size());
  std::ranges::transform(gpus, uuids.begin(), &GpuId::uuid);
  const std::vector<std::string> loads(kTestLoads.begin(), kTestLoads.end());
  std::vector<std::string> words = {
      "/proc/self/exe",
      "stress",
      "load",
      "--json",
      "--quiet",
      "--no-dcgm-validation",
      "-t",
      Join(loads, ","),
      "-i",
      Join(uuids, ","),
      "-d",
      Format("{:.2f}", static_cast<double>(seconds) / static_cast<double>(loads.size())),
      Format("--timeout={}", ToMs(kLoadPatience) / 1000)};
  if (!node.root.empty()) words.push_back("--root=" + node.root);
  // A mistake in the config file would end it, and a pipe can be read only once.
  node.bad_config = NodeOptions::BadConfig::kIsError;
  if (!LoadSettings(node) || node.config == "-" || node.config.starts_with("/dev/"))
    node.config = "/dev/null";
  if (!node.config.empty()) words.push_back("--config=" + node.config);
  return words;
}

// Empty if no finding fails.
std::optional<LoadResult> JudgeFailures(const std::vector<Finding>& findings) {
  using enum LoadResult::Kind;
  std::optional<LoadResult> result;
  for (const Finding& finding : findings) {
    if (finding.severity != Severity::kFail) continue;
    if (finding.id == "fabric.not-ready") {
      result = {kInterrupted, finding.title};
    } else if (!AnySelects(kNotOfHardware, finding.id)) {
      return LoadResult{kFailed, finding.title, finding};
    } else if (!result) {
      result = {kCannotRun, Format("{} ({})", finding.title, finding.id)};
    }
  }
  return result;
}

}  // namespace

LoadResult RunStress(const NodeOptions& node, const std::vector<GpuId>& gpus, int64_t seconds,
                     Time deadline) {
  using enum LoadResult::Kind;
  RunOptions options{.environment = OwnEnvironment(), .most_output = 4 * kMiB, .ends_on_stop = true};
  // An epilog has those of its job.
  std::erase_if(options.environment,
                [](const std::string& entry) { return entry.starts_with("CUDA_VISIBLE_DEVICES="); });
  const ReleaseState before = LookForRelease();
  const Duration limit = std::max(deadline - Now(), Duration());
  const Result<ProgramRun> run = RunProgram(StressCommandLine(node, gpus, seconds), limit, options);
  if (!run) return {kInterrupted, run.error().message};
  const std::optional<StressAnswer> answer = ReadStressAnswer(run->output);
  if (const auto failed = answer ? JudgeFailures(answer->findings) : std::nullopt) return *failed;
  if (StopRequested()) return {kInterrupted, "the hook got a signal"};
  if (const ReleaseState after = LookForRelease(); after.active || after.generation != before.generation)
    return {kInterrupted, "the driver was released"};
  if (!run->wait_status) return {kOutOfTime, Format("the hook had only {} for it", FormatSpan(limit))};
  if (!WIFEXITED(*run->wait_status)) return {kInterrupted, "stress " + DescribeExit(*run->wait_status)};
  if (!answer) {
    std::string_view said = Trim(run->output);
    Consume(said, "gpuvet: ");
    return {kCannotRun, Format("stress {}: {}", DescribeExit(*run->wait_status), TakeUntil(said, '\n'))};
  }
  std::vector<std::string> left_out;
  for (const Skipped& skipped : answer->skipped) {
    const std::string words =
        Format("{}: {}", skipped.gpu ? skipped.gpu->Label() : "skipped", skipped.reason);
    if (skipped.id == "stress.load" && std::ranges::count(left_out, words) == 0) left_out.push_back(words);
  }
  if (*run->wait_status == 0) return {kPassed, Join(left_out, "; ")};
  if (!left_out.empty()) return {kCannotRun, Join(left_out, "; ")};
  return {kCannotRun, answer->stopped.empty() ? "no GPU could be tested" : answer->stopped};
}

}  // namespace gpuvet
