#include "features/jobs/job_logs.h"

#include "features/explain/explain.h"
#include "features/explain/explanation_text.h"
#include "features/jobs/apart.h"
#include "features/jobs/hang_files.h"
#include "features/jobs/output_files.h"
#include "findings/catalogue.h"
#include "snapshot/json_codec.h"

namespace gpuvet::jobs {
namespace {

constexpr size_t kMostLogsOfAnArray = 1000;
constexpr size_t kMostDumpSearches = 10;

bool ShowsHang(const std::vector<Explained>& findings) {
  return std::ranges::any_of(
      findings, [](const Explained& one) { return IsHang(one.finding) || ShowsHang(one.consequences); });
}

// The verdict that `guard` saved, for a job whose log lacks it or lacks the ranks.
void AddStall(const std::string& path, std::vector<Explained>& findings) {
  const Result<std::string> text = ReadFile(path, 64 * kMiB);
  const Result<Json> json = text ? ParseJson(*text) : text.error();
  if (!json || !json->is_object()) return;
  auto stall = std::ranges::find_if(findings, [](const Explained& one) { return IsHang(one.finding); });
  if (stall == findings.end()) {
    // An error that ended the job later says more than a pause before it.
    const bool has_cause = std::ranges::any_of(findings, [](const Explained& one) {
      return one.finding.severity == Severity::kFail && !Selects("slurm", one.finding.id);
    });
    if (has_cause) return;
    stall = findings.insert(findings.begin(), {MakeFinding("hang.stalled")});
    stall->finding.fix = {"Read the stacks in that file."};
  }
  std::string summary;
  if (json->contains("summary")) (void)JsonReader::Read(json->at("summary"), summary);
  stall->finding.evidence.push_back({path, summary});
  if (stall->culprit_ranks.empty() && json->contains("culprit_ranks"))
    (void)JsonReader::Read(json->at("culprit_ranks"), stall->culprit_ranks);
}

// It runs in the process that has the user's rights.
class LogReader {
 public:
  LogReader(const LogSearch& search, std::string home) : search_(search), home_(std::move(home)) {}

  std::string Read(const TaskRun& run) {
    Explanation explanation;
    std::vector<Skipped> unreached;
    Result<std::vector<std::string>> files = search_.given_paths;
    if (files->empty()) files = OutputFilesOf(run);
    Status read = files ? Explain(*files, explanation) : files.error();
    if (!read) {
      unreached.push_back({"log", read.error().message + ". Name the job's log with --log"});
      files = std::vector<std::string>();
    }
    if (run.state != "COMPLETED" && dump_searches_++ < kMostDumpSearches)
      AddHangFiles(run, *files, explanation, unreached);
    for (const Skipped& skipped : explanation.skipped) unreached.push_back({"log", skipped.reason});
    Json json = ParseJson(ExplanationAsJson(explanation)).value_or(Json::object());
    json["task"] = run.label;
    json["paths"] = *files;
    json["skipped"] = JsonWriter::Encode(unreached);
    return DumpJson(json, -1);
  }

 private:
  Status Explain(const std::vector<std::string>& files, Explanation& explanation) const {
    Result<explain::ExplainedFiles> explained = explain::ExplainFiles(search_.book, files);
    if (!explained) return explained.error();
    explanation = std::move(explained->explanation);
    return Ok();
  }

  // Whether another of the user's jobs may have written the file.
  bool HasRival(const TaskRun& run, const HangFile& file) {
    if (!others_) {
      others_.emplace();
      search_.slurm.ForEach({.since_unix_ms = run.start_unix_ms, .uid = run.uid},
                            [&](TaskRun&& other) { others_->push_back(std::move(other)); });
    }
    const bool is_in_its_folder =
        file.path.starts_with(run.work_folder + "/") && !file.path.starts_with(cache());
    return std::ranges::any_of(*others_, [&](const TaskRun& other) {
      const bool is_nearer = other.work_folder.size() >= run.work_folder.size() &&
                             file.path.starts_with(other.work_folder + "/");
      return other.id != run.id && other.has_started() && (is_nearer || !is_in_its_folder) &&
             other.start_unix_ms <= file.written_unix_ms && file.written_unix_ms <= LastWriteUnixMs(other);
    });
  }

  // Where PyTorch writes its dumps unless it is told another place.
  [[nodiscard]] std::string cache() const { return home_ + "/.cache/torch"; }

  void AddHangFiles(const TaskRun& run, std::vector<std::string> files, Explanation& explanation,
                    std::vector<Skipped>& unreached) {
    std::vector<std::string> folders;
    if (!run.work_folder.empty()) folders.push_back(run.work_folder);
    if (!files.empty() && files[0].starts_with('/'))
      folders.push_back(files[0].substr(0, files[0].rfind('/')));
    if (!home_.empty()) folders.push_back(cache());
    HangFiles found = FindHangFiles(run, folders);
    const bool shows_hang = ShowsHang(explanation.findings) || found.stall;
    if (found.is_cut_short && (shows_hang || run.state == "TIMEOUT"))
      unreached.push_back(
          {"dumps", "the job's directory was too large to search whole. Name any with --log"});
    // Jobs that run side by side in one folder must not take each other's hang.
    if (std::ranges::any_of(found.dumps, &HangFile::names_the_job)) {
      std::erase_if(found.dumps, [](const HangFile& file) { return !file.names_the_job; });
    } else if (!shows_hang && !found.dumps.empty()) {
      const std::string first = found.dumps[0].path;
      if (std::erase_if(found.dumps, [&](const HangFile& file) { return HasRival(run, file); }) > 0) {
        unreached.push_back(
            {"dumps", Format("those such as {} may be of another job that ran at the time. If "
                             "they are this job's, name them and its log with --log",
                             first)});
        found.dumps.clear();
      }
    }
    if (!found.dumps.empty() && search_.given_paths.empty()) {
      for (const HangFile& file : found.dumps) files.push_back(file.path);
      if (const Status read = Explain(files, explanation); !read)
        unreached.push_back({"dumps", read.error().message});
    }
    // `explain` takes a hang for another incident if the job was ended hours later, but these files are of
    // this run.
    for (Explained& one : explanation.findings) {
      if ((found.stall || !found.dumps.empty()) && Selects("hang", one.finding.id)) one.incident = 1;
    }
    if (found.stall) AddStall(found.stall->path, explanation.findings);
  }

  const LogSearch& search_;
  std::string home_;
  size_t dump_searches_ = 0;
  std::optional<std::vector<TaskRun>> others_;
};

// A finding as ExplanationAsJson() gives it.
struct SentFinding {
  Explained own;
  std::vector<SentFinding> consequences;

  static void Describe(auto& self, auto& visit) {
    Finding::Describe(self.own.finding, visit);
    visit("first", self.own.first);
    visit("ranks", self.own.ranks);
    visit("culprit_ranks", self.own.culprit_ranks);
    visit("location", self.own.location);
    visit("incident", self.own.incident);
    visit("consequences", self.consequences);
  }
};

struct SentLog {
  std::string task;
  RunLog log;
  std::vector<SentFinding> findings;

  static void Describe(auto& self, auto& visit) {
    visit("task", self.task);
    visit("paths", self.log.files);
    visit("lines", self.log.lines);
    visit("unrecognised", self.log.unrecognised);
    visit("skipped", self.log.unreached);
    visit("findings", self.findings);
  }
};

// Other incidents are of other runs.
std::vector<Explained> LeadingIncident(std::vector<SentFinding> sent) {
  std::vector<Explained> findings;
  for (SentFinding& one : sent) {
    one.own.consequences = LeadingIncident(std::move(one.consequences));
    if (one.own.incident == 1) findings.push_back(std::move(one.own));
  }
  return findings;
}

}  // namespace

bool IsHang(const Finding& finding) {
  return AnySelects(Names("hang", "nccl.timeout", "distributed.timeout"), finding.id);
}

std::map<std::string, RunLog> ReadLogs(const std::vector<Task>& tasks, const LogSearch& search) {
  std::vector<const TaskRun*> runs;
  for (const Task& task : tasks) {
    if (task.told().has_started()) runs.push_back(&task.told());
  }
  std::map<std::string, RunLog> logs;
  if (runs.empty()) return logs;
  // If not all can be read, those that ended badly matter most.
  std::ranges::stable_sort(runs, {}, [](const TaskRun* run) { return run->state == "COMPLETED"; });
  std::string why_unread = Format("only the logs of {} tasks are read. Name one task", kMostLogsOfAnArray);
  const Status read = RunApart(
      search.limit,
      [&](const SendPart& send) {
        const Result<std::string> home = BecomeUser(runs[0]->uid);
        if (!home) return send(home.error().message);
        LogReader reader(search, *home);
        for (size_t i = 0; i < std::min(runs.size(), kMostLogsOfAnArray); ++i) send(reader.Read(*runs[i]));
      },
      [&](std::string_view part) {
        const Result<Json> json = ParseJson(part);
        SentLog sent;
        if (!json || !JsonReader::Read(*json, sent)) {
          why_unread = json ? "what was found in it is too large" : part;
          return;
        }
        sent.log.findings = LeadingIncident(std::move(sent.findings));
        logs[sent.task] = std::move(sent.log);
      });
  if (!read) why_unread = read.error().message;
  for (const TaskRun* run : runs) logs.emplace(run->label, RunLog{.unreached = {{"log", why_unread}}});
  return logs;
}

}  // namespace gpuvet::jobs
