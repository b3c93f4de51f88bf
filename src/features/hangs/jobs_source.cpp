#include "features/hangs/jobs_source.h"

#include <re2/re2.h>
#include <sys/stat.h>

#include "base/files.h"
#include "base/format.h"

namespace gpuvet::profile {
namespace {

constexpr size_t kLargestSourceBytes = 4 * kMiB;
constexpr size_t kMostLinesOfLoop = 40;

}  // namespace

size_t IndentOf(const std::string& line) {
  const size_t indent = line.find_first_not_of(" \t\r");
  return indent == std::string::npos || Contains("#/!{", {&line[indent], 1}) ? std::string::npos : indent;
}

JobsSource::JobsSource(int64_t pid, const StackFrame* frame) {
  if (frame == nullptr || frame->line < 1) return;
  const std::string path =
      Format("/proc/{}/{}/{}", pid, frame->file.starts_with('/') ? "root" : "cwd", frame->file);
  struct stat file {};
  if (stat(path.c_str(), &file) != 0 || !S_ISREG(file.st_mode)) return;
  const std::string text = ReadFile(path, kLargestSourceBytes).value_or("");
  const std::vector<std::string_view> lines = Split(text, '\n');
  if (frame->line > std::ssize(lines)) return;
  lines_ = {lines.begin(), lines.end()};
  line_ = static_cast<size_t>(frame->line);
}

std::vector<std::string> JobsSource::BlockFrom(size_t head) const {
  static const RE2 kEndOfDo(R"(^\s*\}\s*while\b)", RE2::Latin1);
  std::vector<std::string> block = {lines_[head]};
  size_t next = head + 1;
  for (; next < lines_.size() && IndentOf(lines_[next]) > IndentOf(lines_[head]); ++next) {
    if (IndentOf(lines_[next]) != std::string::npos) block.push_back(lines_[next]);
  }
  if (next < lines_.size() && RE2::PartialMatch(lines_[next], kEndOfDo)) block.push_back(lines_[next]);
  return block;
}

std::vector<std::string> JobsSource::Loop() const {
  static const RE2 kHead(R"((?i)^\s*(if\b.*\)\s*)?(while|for|do)\b)", RE2::Latin1);
  size_t depth = std::string::npos;
  for (size_t number = line_; number > 0 && line_ - number < kMostLinesOfLoop; --number) {
    const std::string& head = lines_[number - 1];
    if (IndentOf(head) >= depth) continue;
    depth = IndentOf(head);
    if (RE2::PartialMatch(head, kHead)) return BlockFrom(number - 1);
  }
  return {};
}

std::vector<std::string> JobsSource::Definition(const std::string& name) const {
  static const RE2 kHead(R"(^(?:\s*(?:async )?def |\w[^=(;]*[ *&:])(\w+)\s*\((?:.*\{|[^;]*$))", RE2::Latin1);
  static const RE2 kStatement(R"(^(while|if|elif|for|with|assert|return)\b)", RE2::Latin1);
  for (size_t head = 0; head < lines_.size(); ++head) {
    const std::string& line = lines_[head];
    std::string defined;
    if (Contains(line, name) && RE2::PartialMatch(line, kHead, &defined) && defined == name &&
        !RE2::PartialMatch(line, kStatement))
      return BlockFrom(head);
  }
  return {};
}

}  // namespace gpuvet::profile
