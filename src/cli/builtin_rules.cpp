#include "cli/builtin_rules.h"

#include "cli/excerpt_judge.h"
#include "explain/diagnosis.h"
#include "explain/scanner.h"

namespace gpuvet {
namespace {

const explain::RuleBook& Book() {
  static const explain::RuleBook kBook = [] {
    explain::RuleBook book;
    for (const explain::RuleFile& file : explain::BuiltinRuleFiles()) (void)book.Add(file, true);
    return book;
  }();
  return kBook;
}

}  // namespace

Finding DescribeFinding(const std::string& id, const GpuId& gpu) {
  return Book().Describe(id, {}, gpu).value();
}

std::vector<Finding> ExplainText(const std::string& log, const std::string& source) {
  Result<explain::LogText> text = explain::LogText::Open(StreamOf(log));
  if (!text) return {};
  explain::Scanner scanner(Book(), JudgeExcerpt);
  scanner.Scan(*text, source);
  std::vector<Finding> findings;
  for (Explained& explained : explain::Diagnose(Book(), scanner.Take()).findings)
    findings.push_back(std::move(explained.finding));
  return findings;
}

}  // namespace gpuvet
