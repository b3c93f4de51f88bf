#include "compat/verdicts.h"

#include <algorithm>

#include "base/format.h"
#include "model/cuda_versions.h"

namespace gpuvet::compat {
namespace {

constexpr size_t kMostEvidence = 10;

std::string_view CudaErrorText(int code) {
  switch (code) {
    case 34: return "CUDA driver is a stub library";
    case kInsufficientDriver: return "CUDA driver version is insufficient for CUDA runtime version";
    case 100: return "no CUDA-capable device is detected";
    case 200: return "device kernel image is invalid";
    case 209: return "no kernel image is available for execution on the device";
    case 222: return "the provided PTX was compiled with an unsupported toolchain.";
    case 803: return "system has unsupported display driver / cuda driver combination";
    case 804: return "forward compatibility was attempted on non supported HW";
    default: return "";
  }
}

}  // namespace

void Verdicts::Raise(Problem problem) {
  auto known = std::ranges::find(report_.findings, problem.id, &Finding::id);
  if (known != report_.findings.end() && known->severity >= problem.severity) {
    if (std::ranges::count(known->evidence, problem.evidence) > 0) return;
    known->count = known->count.value_or(1) + 1;
    if (known->evidence.size() < kMostEvidence) known->evidence.push_back(std::move(problem.evidence));
    return;
  }
  Finding finding = describe_(problem.id);
  finding.severity = problem.severity;
  finding.confidence = problem.confidence;
  if (!problem.detail.empty()) finding.title += ": " + problem.detail;
  if (!problem.fix.empty()) finding.fix = std::move(problem.fix);
  if (problem.cuda_error != 0) finding.cuda_error = problem.cuda_error;
  if (problem.cuda_error != 0 && problem.error_text.empty())
    problem.error_text = Format("{} (error {})", CudaErrorText(problem.cuda_error), problem.cuda_error);
  if (!problem.error_text.empty())
    finding.evidence.push_back(
        {problem.severity == Severity::kFail ? "it would print" : "it may print", problem.error_text});
  finding.evidence.push_back(std::move(problem.evidence));
  if (known == report_.findings.end()) return report_.findings.push_back(std::move(finding));
  *known = std::move(finding);
}

void Verdicts::Pass(std::string id) {
  if (std::ranges::count(report_.passed, id, &Passed::id) == 0) report_.passed.push_back({std::move(id)});
}

void Verdicts::Skip(std::string id, std::string reason) {
  Skipped skipped{std::move(id), std::move(reason)};
  if (std::ranges::count(report_.skipped, skipped) == 0) report_.skipped.push_back(std::move(skipped));
}

Report Verdicts::Finish() && {
  std::erase_if(report_.passed, [&](const Passed& passed) {
    return std::ranges::count(report_.findings, passed.id, &Finding::id) > 0;
  });
  std::ranges::stable_sort(report_.findings, std::greater(), &Finding::severity);
  report_.blind = report_.passed.empty();
  return std::move(report_);
}

}  // namespace gpuvet::compat
