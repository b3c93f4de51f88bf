#include "features/jobs/slurm_runs.h"

#include <sys/wait.h>

#include <algorithm>
#include <map>
#include <random>
#include <span>

#include "base/enum_names.h"
#include "base/files.h"
#include "base/format.h"
#include "base/host_range.h"

namespace gpuvet::jobs {
namespace {

constexpr size_t kLongestSlurmOutput = 256 * kMiB;

bool IsNumber(std::string_view text) {
  return !text.empty() && text.size() <= 10 && std::ranges::all_of(text, IsDigit);
}

// Slurm quotes nothing, and a name or path can hold any character. No job holds a mark that is drawn now.
std::string FreshSeparator() { return Format("|{:08x}|", std::random_device()()); }

class SlurmRow {
 public:
  explicit SlurmRow(std::span<const std::string> columns) : columns_(columns), cells_(columns.size()) {}

  // Each cell ends with the separator. Returns false at the end of `text`.
  bool TakeFrom(std::string_view& text, std::string_view separator) {
    for (std::string_view& cell : cells_) {
      const size_t end = text.find(separator);
      if (end == std::string_view::npos) return false;
      cell = text.substr(0, end);
      text.remove_prefix(end + separator.size());
    }
    // The first cell is a number. Before it stand the end of the last row, and any warnings.
    cells_[0].remove_prefix(cells_[0].rfind('\n') + 1);
    return true;
  }

  // Empty for a column that was not asked for.
  std::string_view operator[](std::string_view column) const {
    const size_t place = std::ranges::find(columns_, column) - columns_.begin();
    return place == cells_.size() || cells_[place] == "(null)" ? std::string_view() : cells_[place];
  }
  [[nodiscard]] std::string Text(std::string_view column) const { return std::string((*this)[column]); }
  [[nodiscard]] int64_t UnixMs(std::string_view column) const {
    return IsNumber((*this)[column]) ? ParseInt((*this)[column]).value_or(0) * 1000 : 0;
  }

 private:
  std::span<const std::string> columns_;
  std::vector<std::string_view> cells_;
};

// "cpu=8,gres/gpu:a100=2,gres/gpu=2". A site may count only the types.
std::optional<int64_t> GpusIn(std::string_view resources) {
  constexpr int64_t kMostGpus = 10'000'000;
  std::optional<int64_t> typed;
  while (!resources.empty()) {
    std::string_view count = TakeUntil(resources, ',');
    const std::string_view kind = TakeUntil(count, '=');
    const int64_t number = std::clamp<int64_t>(ParseInt(count).value_or(0), 0, kMostGpus);
    if (kind == "gres/gpu") return number;
    if (kind.starts_with("gres/gpu:")) typed = typed.value_or(0) + number;
  }
  return typed;
}

// "3:0", but the squeue of 22.05 gives the status as wait() does.
void SetExit(std::string_view text, TaskRun& run) {
  if (Contains(text, ":")) {
    run.exit_status = ParseInt(TakeUntil(text, ':'));
    run.signal = ParseInt(text);
  } else if (const auto number = ParseInt(text); number >= 0 && number <= 0xffff) {
    const int status = static_cast<int>(*number);
    run.exit_status = WIFEXITED(status) ? WEXITSTATUS(status) : 0;
    run.signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
  }
}

// Slurm gives a waiting job the start that it expects, a running one the end of its limit, and one that was
// cancelled while it waited both.
void DropTimesThatNeverWere(TaskRun& run) {
  constexpr auto kGoingOn = Names("RUNNING", "SUSPENDED", "CONFIGURING", "STOPPED", "SIGNALING");
  if (run.nodes == "None assigned" || run.state == "PENDING") run.nodes.clear();
  if (run.nodes.empty()) run.start_unix_ms = 0;
  if (run.state == "PENDING" || std::ranges::count(kGoingOn, run.state) > 0) {
    run.end_unix_ms = 0;
    run.exit_status = run.signal = std::nullopt;
  }
}

TaskRun RunOfAccounting(const SlurmRow& row) {
  std::string_view state = row["State"];  // "CANCELLED by 1000"
  TaskRun run{.id = row.Text("JobIDRaw"),
              .label = row.Text("JobID"),
              .uid = ParseInt(row["UID"]).value_or(-1),
              .user = row.Text("User"),
              .account = row.Text("Account"),
              .name = row.Text("JobName"),
              .state = std::string(TakeUntil(state, ' ')),
              .submit_unix_ms = row.UnixMs("Submit"),
              .start_unix_ms = row.UnixMs("Start"),
              .end_unix_ms = row.UnixMs("End"),
              .restarts = ParseInt(row["Restarts"]),
              .gpus = GpusIn(row["AllocTRES"]),
              .nodes = row.Text("NodeList"),
              .work_folder = row.Text("WorkDir"),
              .output_pattern = row.Text("StdOut"),
              .error_pattern = row.Text("StdErr"),
              .command = row.Text("SubmitLine")};
  if (const size_t mark = run.label.find_first_of("_+"); mark != std::string::npos)
    run.parent = run.label.substr(0, mark);
  SetExit(row["ExitCode"], run);
  DropTimesThatNeverWere(run);
  return run;
}

TaskRun RunOfQueue(const SlurmRow& row) {
  TaskRun run{.id = row.Text("JobID"),
              .label = row.Text("JobID"),
              .uid = ParseInt(row["UserID"]).value_or(-1),
              .user = row.Text("UserName"),
              .account = row.Text("Account"),
              .name = row.Text("Name"),
              .state = row.Text("State"),
              .reason = row["Reason"] == "None" ? "" : row.Text("Reason"),
              .submit_unix_ms = row.UnixMs("SubmitTime"),
              .start_unix_ms = row.UnixMs("StartTime"),
              .end_unix_ms = row.UnixMs("EndTime"),
              .restarts = ParseInt(row["RestartCnt"]),
              .gpus = GpusIn(row["tres-alloc"]),
              .nodes = row.Text("NodeList"),
              .work_folder = row.Text("WorkDir"),
              .output_pattern = row.Text("STDOUT"),
              .error_pattern = row.Text("STDERR"),
              .command = row.Text("Command")};
  if (const std::string_view task = row["ArrayTaskID"]; !task.empty() && IsDigit(task[0])) {
    run.parent = row["ArrayJobID"];
    run.label = IsNumber(task) ? Format("{}_{}", run.parent, task) : Format("{}_[{}]", run.parent, task);
  } else if (IsNumber(row["HetJobID"])) {
    run.parent = row["HetJobID"];
    run.label = Format("{}+{}", run.parent, row["HetJobOffset"]);
  }
  SetExit(row["exit_code"], run);
  // While its epilogs run, the controller hides how the job has ended.
  if (run.state == "COMPLETING" && run.reason == "TimeLimit") run.state = "TIMEOUT";
  if (run.state == "COMPLETING" && run.reason == "OutOfMemory") run.state = "OUT_OF_MEMORY";
  if (run.state == "COMPLETING" && run.reason == "NonZeroExitCode") run.state = "FAILED";
  DropTimesThatNeverWere(run);
  return run;
}

// The controller is ahead of the database, but it lacks the line that submitted the job.
void AddAccounting(TaskRun&& accounted, TaskRun& queued) {
  if (!accounted.command.empty()) queued.command = std::move(accounted.command);
  if (queued.state == "COMPLETING" && accounted.end_unix_ms != 0) queued.state = std::move(accounted.state);
}

}  // namespace

bool IsJobId(std::string_view text) {
  const size_t mark = text.find_first_of("_+");
  return IsNumber(text.substr(0, mark)) && text[0] != '0' &&
         (mark == std::string_view::npos || IsNumber(text.substr(mark + 1)));
}

Result<std::string> SlurmRuns::Output(std::vector<std::string> words) const {
  words[0] = slurm_->PathOf(words[0]);
  RunOptions options = slurm_->run_options();
  options.most_output = kLongestSlurmOutput;
  std::erase_if(options.environment, [](const std::string& entry) {
    return entry.starts_with("SACCT_") || entry.starts_with("SLURM_BITSTR_LEN=");
  });
  options.environment.emplace_back("SLURM_BITSTR_LEN=0");
  Result<std::string> output = OutputOf(words, limit_, options);
  if (output && output->size() == kLongestSlurmOutput)
    return Error{Format("{} printed more than {} MiB", words[0], kLongestSlurmOutput / kMiB)};
  return output;
}

Status SlurmRuns::ReadQueue(const RunQuery& query, const std::function<void(TaskRun&&)>& take) const {
  std::vector<std::string> columns = {"JobID",      "ArrayJobID", "ArrayTaskID", "HetJobID",  "HetJobOffset",
                                      "UserID",     "UserName",   "Account",     "Name",      "State",
                                      "Reason",     "exit_code",  "SubmitTime",  "StartTime", "EndTime",
                                      "RestartCnt", "NodeList",   "tres-alloc"};
  if (query.with_paths) columns.insert(columns.end(), {"WorkDir", "STDOUT", "STDERR", "Command"});
  const std::string separator = FreshSeparator();
  std::vector<std::string> words = {
      "squeue", "--all", "--noheader", "--states=all",
      Format("--Format={}:{}", Join(columns, ":" + separator + ","), separator)};
  if (!query.job.empty()) words.insert(words.end(), {"--array", "--jobs=" + query.job});
  if (query.job.empty() && query.uid) words.push_back(Format("--user={}", *query.uid));
  const Result<std::string> output = Output(std::move(words));
  if (!output) return Contains(output.error().message, "Invalid job id") ? Ok() : output.error();
  SlurmRow row(columns);
  for (std::string_view rest = *output; row.TakeFrom(rest, separator);) take(RunOfQueue(row));
  return Ok();
}

Status SlurmRuns::ReadAccounting(const RunQuery& query, const std::function<void(TaskRun&&)>& take) const {
  std::vector<std::string> columns = {"JobIDRaw", "JobID",  "UID",   "User", "Account",   "JobName", "State",
                                      "ExitCode", "Submit", "Start", "End",  "AllocTRES", "NodeList"};
  if (query.with_paths) {
    // Each came with another release, and sacct refuses a column that it lacks.
    const std::string known = Output({"sacct", "--helpformat"}).value_or("");
    for (const std::string_view column : Names("WorkDir", "SubmitLine", "StdOut", "StdErr", "Restarts")) {
      if (std::ranges::count(Words(known), column) > 0) columns.emplace_back(column);
    }
  }
  const std::string separator = FreshSeparator();
  std::vector<std::string> words = {"sacct",
                                    "--allocations",
                                    "--duplicates",
                                    "--noheader",
                                    "--delimiter=" + separator,
                                    "--parsable",
                                    "--format=" + Join(columns, ",")};
  words.push_back(query.uid ? Format("--user={}", *query.uid) : "--allusers");
  if (query.job.empty()) {
    const int64_t ago_s = std::max<int64_t>(UnixTimeMs() - query.since_unix_ms, 0) / 1000 + 1;
    words.insert(words.end(), {Format("--starttime=now-{}", std::min(ago_s, UnixTimeMs() / 1000 - 86'400)),
                               "--endtime=now"});
  } else {
    words.push_back("--jobs=" + query.job);
  }
  const Result<std::string> output = Output(std::move(words));
  if (!output) return output.error();
  SlurmRow row(columns);
  for (std::string_view rest = *output; row.TakeFrom(rest, separator);) take(RunOfAccounting(row));
  return Ok();
}

SlurmAnswer SlurmRuns::ForEach(const RunQuery& query, const std::function<void(TaskRun&&)>& take) const {
  if (!slurm_) return {.problems = {slurm_.error().message}};
  const auto is_wanted = [&](const TaskRun& run) {
    return IsNumber(run.id) && run.uid == query.uid.value_or(run.uid) &&
           (run.end_unix_ms == 0 || run.end_unix_ms >= query.since_unix_ms);
  };
  // The tasks of an array that still wait share one number.
  std::multimap<std::string, TaskRun> queued;
  const Status queue = ReadQueue(query, [&](TaskRun&& run) {
    if (std::string id = run.id; is_wanted(run)) queued.emplace(std::move(id), std::move(run));
  });
  const Status accounting = ReadAccounting(query, [&](TaskRun&& run) {
    if (!is_wanted(run)) return;
    const auto [first, last] = queued.equal_range(run.id);
    const auto same = std::find_if(first, last, [&](const auto& entry) {
      const TaskRun& other = entry.second;
      return other.uid == run.uid && (other.submit_unix_ms == run.submit_unix_ms || run.end_unix_ms == 0 ||
                                      (other.has_started() && other.start_unix_ms == run.start_unix_ms));
    });
    if (same == last) return take(std::move(run));
    AddAccounting(std::move(run), same->second);
  });
  for (auto& entry : queued) take(std::move(entry.second));
  SlurmAnswer answer{.has_accounting = static_cast<bool>(accounting), .has_queue = static_cast<bool>(queue)};
  if (!queue) answer.problems.push_back(queue.error().message);
  if (!accounting && !Contains(accounting.error().message, "accounting storage is disabled"))
    answer.problems.push_back(accounting.error().message);
  return answer;
}

std::set<std::string> SlurmRuns::NodesWithSteps(const TaskRun& run) const {
  const std::string lists =
      slurm_ ? Output({"squeue", "--noheader", "--steps", "--jobs=" + run.label, "--format=%N"}).value_or("")
             : "";
  std::set<std::string> nodes;
  for (const std::string_view list : Words(lists)) {
    for (const std::string& node : ExpandHosts(list).value_or({})) nodes.insert(node);
  }
  return nodes;
}

std::vector<NodeDrain> SlurmRuns::Drains() const {
  const std::string table =
      slurm_ ? Output({"sinfo", "--all", "--noheader", "--Node", "--list-reasons", "--format=%N %H %E"})
                   .value_or("")
             : "";
  std::vector<NodeDrain> drains;
  for (std::string_view line : Split(table, '\n')) {
    const std::string_view node = TakeUntil(line, ' ');
    const std::string_view since_s = TakeUntil(line, ' ');
    if (IsNumber(since_s))
      drains.push_back({std::string(node), std::string(line), 1000 * ParseInt(since_s).value_or(0)});
  }
  return drains;
}

bool SlurmRuns::CountsGpus() const {
  const std::string config = slurm_ ? Output({"scontrol", "show", "config"}).value_or("") : "";
  std::string_view rest = After(config, "\nAccountingStorageTRES");
  const std::string_view counted = TakeUntil(rest, '\n');
  return Contains(counted, "gres/gpu,") || counted.ends_with("gres/gpu");
}

}  // namespace gpuvet::jobs
