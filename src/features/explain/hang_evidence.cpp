#include "features/explain/hang_evidence.h"

#include <sys/stat.h>

#include <algorithm>

#include "base/messages.h"
#include "features/collectives/ras_verdict.h"
#include "features/explain/hang_join.h"

namespace gpuvet::explain {
namespace {

std::optional<int64_t> WrittenUnixNs(const std::string& path) {
  constexpr int64_t kLatestS = 4'000'000'000;
  struct stat status {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  return std::clamp<int64_t>(status.st_mtim.tv_sec, 0, kLatestS) * 1'000'000'000 + status.st_mtim.tv_nsec;
}

bool HasPickleHeader(std::string_view start) {
  return start.size() > 1 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5;
}

// As guard's report in a log is.
bool IsToldAlready(const Finding& stall, const Explanation& explanation) {
  const auto is_same = [&](const Explained& one) { return one.finding.title == stall.title; };
  return std::ranges::any_of(explanation.findings, [&](const Explained& root) {
    return is_same(root) || std::ranges::any_of(root.consequences, is_same);
  });
}

void AddAsOtherIncident(const collectives::HangVerdict& verdict, Explanation& explanation) {
  const int64_t incident = explanation.findings.empty() ? 1 : explanation.findings.back().incident + 1;
  explanation.findings.push_back(
      {.finding = verdict.finding, .culprit_ranks = verdict.culprit_ranks, .incident = incident});
  if (verdict.finding.severity == Severity::kFail) explanation.verdict = Verdict::kFail;
}

}  // namespace

Result<StreamPtr> HangEvidence::Take(const std::string& path, StreamPtr bytes, bool is_named) {
  constexpr size_t kStartBytes = 4096;
  Result<StreamPtr> rest = Unpacked(std::move(bytes));
  if (!rest) return rest;
  const std::string start = (*rest)->ReadStart(kStartBytes);
  rest = StreamOf(start, std::move(*rest));
  if (BeginsLikeSavedStacks(start)) {
    Result<SavedStacks> saved = ReadSavedStacks(path, **rest);
    if (!saved) return saved.error();
    stacks_.emplace_back(std::move(*saved), is_named);
    ++files_;
    return StreamPtr();
  }
  // Each kind of evidence keeps the file, or gives its bytes back.
  if (collectives::MayBeDump(start)) rest = dumps_.AddFile(path, std::move(*rest), WrittenUnixNs(path));
  if (rest && *rest == nullptr) ++files_;
  // A job's own pickles lie beside its logs.
  if (rest && !is_named && HasPickleHeader(start)) return StreamPtr();
  return rest;
}

void HangEvidence::TakeRas(const collectives::RasReader& reader) {
  ras_ = collectives::JudgeRas(reader.reports());
  ras_problems_ = reader.problems();
}

std::vector<SavedStacks> HangEvidence::StacksBeside(const Explanation& explanation) const {
  std::vector<SavedStacks> kept;
  for (const auto& [saved, is_named] : stacks_) {
    // A file stays in its directory after the job has recovered, and through later runs. The logs know
    // better.
    if ((is_named || explanation.lines == 0) && !IsToldAlready(saved.verdict.finding, explanation))
      kept.push_back(saved);
  }
  std::ranges::stable_sort(kept, std::greater(), &SavedStacks::saved_unix_s);
  return kept;
}

void HangEvidence::JoinWith(const RuleBook& book, const std::vector<std::string>& log_paths,
                            Explanation& explanation) const {
  explanation.files += files_;
  const collectives::DumpSet::Judgement judged = dumps_.Examine(ShowsFailedCollective(explanation));
  explanation.dumps = judged.ranks;
  std::vector<std::string> problems = judged.set_aside;
  for (const Error& problem : ras_problems_) problems.push_back(problem.message);
  for (const std::string& problem : problems) {
    Say(problem);
    explanation.skipped.push_back({"input", problem});
  }
  // The most telling comes first.
  std::vector<collectives::HangVerdict> verdicts;
  if (judged.verdict) verdicts.push_back(*judged.verdict);
  const bool dumps_show_fault = judged.verdict && judged.verdict->finding.severity == Severity::kFail;
  if (ras_ && (ras_->finding.severity == Severity::kFail || !dumps_show_fault)) verdicts.push_back(*ras_);
  const std::vector<SavedStacks> stacks = StacksBeside(explanation);
  // Another stall than that of the logs is of another time.
  const bool logs_have_stall = std::ranges::any_of(
      explanation.findings, [](const Explained& one) { return one.finding.id == "hang.stalled"; });
  const size_t joined = stacks.empty() || logs_have_stall ? 0 : 1;
  if (joined > 0) verdicts.push_back(stacks.front().verdict);
  JoinHangs(book, std::move(verdicts), log_paths, explanation);
  for (size_t at = joined; at < stacks.size(); ++at) AddAsOtherIncident(stacks[at].verdict, explanation);
  // A report was understood, and its finding says that this proves no health.
  if ((ras_ || !stacks.empty()) && explanation.verdict == Verdict::kUnknown &&
      !explanation.ended_unexplained && ras_problems_.empty())
    explanation.verdict = Verdict::kOk;
}

}  // namespace gpuvet::explain
