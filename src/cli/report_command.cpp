#include <unistd.h>

#include <algorithm>

#include "base/enum_names.h"
#include "base/files.h"
#include "base/format.h"
#include "cli/command.h"
#include "cli/output.h"
#include "profile/record_kinds.h"
#include "profile/report/cuda_timeline.h"
#include "profile/report/formats.h"
#include "profile/report/recording_reader.h"

namespace gpuvet {
namespace {

using namespace profile;

enum class ReportFormat { kText, kHtml, kFolded, kPprof, kTrace, kJson };
constexpr auto NamesOf(ReportFormat /*unused*/) {
  return Names("text", "html", "folded", "pprof", "trace", "json");
}

constexpr size_t kMostRunsOnPage = 16;

std::string FormatByEnding(const std::string& path) {
  const std::string ending = path.substr(path.rfind('.') + 1);
  return path.ends_with(".pb.gz")                                 ? "pprof"
         : Contains(path, ".") && EnumNamed<ReportFormat>(ending) ? ending
                                                                  : "text";
}

class ReportCommand : public Command {
 public:
  [[nodiscard]] Help help() const override {
    return {"report", "Show a recording of gpuvet profile, or export it",
            "  gpuvet report run.profile\n"
            "  gpuvet report run.*.profile --format html -o run.html\n"
            "  gpuvet report --diff before.profile after.profile"};
  }

  std::vector<Option> Options() override {
    return {
        {"files", "FILE...", "Recordings, or folders of them; several are merged", Option::Paths{&paths_}},
        {"--format", "FORMAT", "text (the default), html, folded, pprof, trace or json", &format_name_},
        {"-o,--output", "FILE", "Write to this file; an ending such as .html gives the format", &output_},
        {"-n,--top", "N", "Rows in each table of the text (default 15)", Option::Whole{&rows_, 1, 1'000'000}},
        {"--waits", "", "With folded: the time off the CPU", &waits_},
        {"--diff", "", "Show what got slower from the first to the second", &diff_}};
  }

  int Run(const CommonOptions& common) override {
    if (const Status usable = CheckUsage(common); !usable) return Fail(kExitUsage, usable.error());
    const Terminal terminal = output_.empty() ? Terminal::OfStandardOutput() : Terminal();
    const Profile profile = Read(diff_ ? std::vector{paths_[0]} : paths_);
    const Profile after = diff_ ? Read({paths_[1]}) : Profile();
    if (profile.runs.empty() || (diff_ && after.runs.empty())) return kExitUsage;
    const Summary summary(profile);
    // These formats have no place for them.
    if (format_ == ReportFormat::kFolded || format_ == ReportFormat::kPprof ||
        format_ == ReportFormat::kTrace)
      std::ranges::for_each(summary.notes, Say);
    for (const profile::Run& run : profile.runs) {
      if (format_ == ReportFormat::kTrace && run.cuda.events.size() > kMostEventsInTrace)
        Say(Format("the trace has only the first {} of the {} CUDA records of {}", kMostEventsInTrace,
                   run.cuda.events.size(), run.path));
    }
    const Result<std::string> text =
        !diff_ ? Render(summary, terminal)
        : format_ == ReportFormat::kJson
            ? ChangesAsJson(summary, Summary(after))
            : ChangesAsText(summary, Summary(after), static_cast<size_t>(rows_.value()), terminal);
    if (!text) return Fail(kExitUsage, text.error());
    const int written = Emit(*text, output_);
    return has_unread_ ? kExitUsage : written;
  }

 private:
  Status CheckUsage(const CommonOptions& common) {
    const auto format = EnumNamed<ReportFormat>(!format_name_.empty() ? format_name_
                                                : common.json         ? "json"
                                                                      : FormatByEnding(output_));
    if (!format)
      return Error{Format("--format takes text, html, folded, pprof, trace or json, not '{}'", format_name_)};
    format_ = *format;
    if (common.json && format_ != ReportFormat::kJson)
      return Error{"--json and --format ask for different things"};
    if (paths_.empty()) return Error{"report needs a recording, which gpuvet profile makes"};
    if (diff_ && paths_.size() != 2) return Error{"--diff takes two recordings, or two folders of them"};
    if (diff_ && format_ != ReportFormat::kText && format_ != ReportFormat::kJson)
      return Error{"--diff gives text or json"};
    if (waits_ && format_ != ReportFormat::kFolded)
      return Error{"--waits goes with --format folded; the other formats have both"};
    if (format_ == ReportFormat::kPprof && output_.empty() && isatty(STDOUT_FILENO) == 1)
      return Error{"pprof is binary: give -o FILE"};
    if (!output_.empty() && ReadStart(output_, kMagic.size()) == kMagic)
      return Error{output_ + " is a recording, and is not overwritten"};
    return Ok();
  }

  // One that cannot be read is named, and the rest are still shown.
  Profile Read(const std::vector<std::string>& paths) {
    Profile profile;
    const auto complain = [&](const Error& error) {
      Say(error.message);
      has_unread_ = true;
    };
    for (const std::string& path : paths) {
      Result<std::vector<std::string>> files = FilesUnder(path);
      if (files)
        std::erase_if(*files, [&](const std::string& file) {
          return file != path && !file.ends_with(".profile") && ReadStart(file, kMagic.size()) != kMagic;
        });
      if (!files || files->empty()) complain(files ? Error{path + " holds no recording"} : files.error());
      for (const std::string& file : files.value_or({})) {
        const bool with_timeline = format_ == ReportFormat::kTrace ||
                                   (format_ == ReportFormat::kHtml && profile.runs.size() < kMostRunsOnPage);
        if (const Status read = ReadRecording(file, with_timeline, profile); !read) complain(read.error());
      }
    }
    std::ranges::stable_sort(profile.runs, {},
                             [](const profile::Run& run) { return run.Number(fact::kRank).value_or(0); });
    return profile;
  }

  [[nodiscard]] Result<std::string> Render(const Summary& summary, const Terminal& terminal) const {
    switch (format_) {
      case ReportFormat::kHtml: return AsHtml(summary);
      case ReportFormat::kFolded: return AsFolded(summary.profile, waits_ ? Measure::kWaits : Measure::kCpu);
      case ReportFormat::kPprof: return AsPprof(summary.profile);
      case ReportFormat::kTrace: return AsTrace(summary.profile);
      case ReportFormat::kJson: return AsJson(summary);
      case ReportFormat::kText: break;
    }
    return AsText(summary, {static_cast<size_t>(rows_.value())}, terminal);
  }

  std::vector<std::string> paths_;
  std::string format_name_;
  std::string output_;
  std::optional<int64_t> rows_ = static_cast<int64_t>(TextShape().rows);
  bool waits_ = false;
  bool diff_ = false;

  ReportFormat format_ = ReportFormat::kText;
  bool has_unread_ = false;
};

}  // namespace

std::unique_ptr<Command> MakeReportCommand() { return std::make_unique<ReportCommand>(); }

}  // namespace gpuvet
