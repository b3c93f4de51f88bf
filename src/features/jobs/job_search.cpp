#include "features/jobs/job_search.h"

#include <set>

#include "base/format.h"
#include "base/host_range.h"
#include "checks/checks.h"
#include "features/jobs/failed_launch.h"
#include "node/read_node.h"
#include "snapshot/json_codec.h"
#include "state/job_store.h"
#include "worker/wire.h"

namespace gpuvet::jobs {
namespace {

constexpr const char* kAnswerFormat = "gpuvet-job-answer";
constexpr int kAnswerVersion = 1;
// Each node that is asked costs the job a step. A larger job is told as its nodes' last hooks saw it.
constexpr size_t kMostNodesToRefresh = 64;
constexpr size_t kMostIdsInACommand = 10'000;

struct RecordList {
  std::vector<JobRecord> records;
  std::vector<std::string> problems;

  static void Describe(auto& self, auto& visit) {
    visit("records", self.records);
    visit("problems", self.problems);
  }
};

RecordList ReadRecordsOf(const std::set<std::string>& ids, const SearchOptions& options) {
  RecordList all;
  const std::vector<std::string> problems = ReadFolders(
      options,
      [&](const JobPolicy& policy, const SendPart& send) {
        std::set<int64_t> numbers;
        for (const std::string& id : ids) numbers.insert(ParseInt(id).value_or(0));
        const JobRecords read =
            ids.size() == 1 ? ReadJobRecords(policy, *ids.begin()) : ReadRecordsOfJobs(policy, numbers);
        send(ToWire(read.records, read.problems));
      },
      [&](std::string_view part) {
        RecordList read = FromWire<RecordList>(part).value_or(
            RecordList{.problems = {"the job has more records than can be read"}});
        std::ranges::move(read.records, std::back_inserter(all.records));
        std::ranges::move(read.problems, std::back_inserter(all.problems));
      },
      [&] { all = {}; });
  all.problems.insert(all.problems.end(), problems.begin(), problems.end());
  return all;
}

// Of two records of one run on one node, the one that knows more stays.
void KeepLatest(std::vector<JobRecord>& records) {
  const auto run_of = [](const JobRecord& one) { return std::tie(one.job, one.node, one.start_unix_ms); };
  std::ranges::stable_sort(records, [&](const JobRecord& a, const JobRecord& b) {
    if (run_of(a) != run_of(b)) return run_of(a) < run_of(b);
    return std::pair(!a.running(), a.end_unix_ms) > std::pair(!b.running(), b.end_unix_ms);
  });
  const auto is_same = [&](const JobRecord& a, const JobRecord& b) { return run_of(a) == run_of(b); };
  records.erase(std::unique(records.begin(), records.end(), is_same), records.end());
}

class JobSearch {
 public:
  JobSearch(const std::string& id, const SlurmRuns& slurm, const SearchOptions& options)
      : id_(id), slurm_(slurm), options_(options) {}

  FoundJob Run() {
    answer_ = slurm_.ForEach({.job = id_, .uid = Viewer()},
                             [&](TaskRun&& run) { runs_.push_back(std::move(run)); });
    for (const std::string& problem : answer_.problems) found_.unreached.push_back({"slurm", problem});
    const bool lacks_gpus =
        std::ranges::any_of(runs_, [](const TaskRun& run) { return run.has_started() && !run.gpus; });
    if (lacks_gpus && slurm_.CountsGpus()) {
      for (TaskRun& run : runs_) run.gpus = run.gpus.value_or(0);
    }
    Add(ReadRecordsOf(IdsOfRecords(), options_));
    JoinAll();
    if (AskItsNodes()) JoinAll();
    NameNodesWithoutRecord();
    FindDrainsAtLaunch(slurm_, found_.tasks);
    if (!answer_.has_accounting && !found_.tasks.empty() && found_.tasks[0].told().parent == id_) {
      found_.unreached.push_back(
          {"slurm", "without accounting, tasks that ended some minutes ago are no longer listed"});
    }
    return std::move(found_);
  }

 private:
  // Each task of an array, and each part of a heterogeneous job, has records under its own number.
  [[nodiscard]] std::set<std::string> IdsOfRecords() const {
    std::set<std::string> ids;
    for (const TaskRun& run : runs_) ids.insert(run.id);
    if (ids.empty()) ids.insert(id_);
    return ids;
  }

  void Add(RecordList list, const std::string& host = {}) {
    for (JobRecord& record : list.records) {
      if (record.uid == Viewer().value_or(record.uid)) records_.push_back(std::move(record));
    }
    for (const std::string& problem : list.problems)
      found_.unreached.push_back({"records", host.empty() ? problem : Format("{}: {}", host, problem)});
  }

  void JoinAll() {
    KeepLatest(records_);
    std::vector<TaskRun> runs = runs_;
    AttachRecords(records_, answer_.has_queue, runs);
    static_cast<TasksOfId&>(found_) = TasksOf(id_, std::move(runs));
  }

  void Ask(NodeCall call) {
    call.take = [&](const std::string& host, const std::string& text) -> Status {
      const Result<Json> json = ParseJson(text);
      RETURN_IF_ERROR(json ? CheckFormat(*json, kAnswerFormat, kAnswerVersion) : json.error());
      RecordList list;
      RETURN_IF_ERROR(JsonReader::Read(*json, list));
      Add(std::move(list), host);
      answered_.insert(host);
      return Ok();
    };
    unanswered_.merge(AskNodes(options_, call));
  }

  // Without PrologFlags=Alloc, a step of ours would be the first on a node and run its prolog. For a step on
  // only some of a job's nodes, Slurm tells that prolog the GPUs of another node.
  [[nodiscard]] bool HasBegunOnAll(const TaskRun& run, std::vector<std::string> nodes) const {
    if (nodes.size() == 1) return true;
    for (const JobRecord& record : run.records) std::erase(nodes, record.node);
    if (nodes.empty()) return true;
    const std::set<std::string> begun = slurm_.NodesWithSteps(run);
    return std::ranges::all_of(nodes, [&](const std::string& node) { return begun.contains(node); });
  }

  // Returns whether any has answered.
  bool AskItsNodes() {
    if (found_.tasks.size() == 1 && options_.hosts.host_lists.empty()) {
      const TaskRun& run = found_.tasks[0].told();
      const std::vector<std::string> nodes = ExpandHosts(run.nodes).value_or({});
      if (run.state == "RUNNING" && run.gpus != 0 && nodes.size() <= kMostNodesToRefresh)
        Ask({nodes, HasBegunOnAll(run, nodes) ? run.label : "", {"job", run.id, "--on-node", "--so-far"}});
    }
    std::set<std::string> nodes;
    for (const std::string& node : ExpandHosts(Join(options_.hosts.host_lists, ",")).value_or({}))
      nodes.insert(node);
    std::set<std::string> ids = nodes.empty() ? std::set<std::string>() : IdsOfRecords();
    for (const Task& task : found_.tasks) {
      for (const TaskRun& run : task.runs) {
        for (const std::string& node : NodesWithoutRecord(run)) {
          nodes.insert(node);
          ids.insert(run.id);
        }
      }
    }
    std::erase_if(nodes, [&](const std::string& node) { return answered_.contains(node); });
    std::vector<std::string> asked_ids(ids.begin(), ids.end());
    asked_ids.resize(std::min(asked_ids.size(), kMostIdsInACommand));
    Ask({{nodes.begin(), nodes.end()}, "", {"job", Join(asked_ids, ","), "--on-node"}});
    return !answered_.empty();
  }

  void NameNodesWithoutRecord() {
    TextMap reasons;
    for (const auto& [host, reason] : unanswered_) {
      if (!answered_.contains(host)) reasons[host] = "the node was asked, and did not answer: " + reason;
    }
    for (const Task& task : found_.tasks) {
      for (const std::string& node : NodesWithoutRecord(task.told())) {
        reasons.emplace(node, answered_.contains(node) ? "the node has no record of the job"
                                                       : "no record is here, and the node was not asked");
      }
    }
    for (std::string& line : FoldReasons(reasons)) found_.unreached.push_back({"records", std::move(line)});
  }

  const std::string& id_;
  const SlurmRuns& slurm_;
  const SearchOptions& options_;
  SlurmAnswer answer_;
  std::vector<TaskRun> runs_;
  std::vector<JobRecord> records_;
  std::set<std::string> answered_;
  TextMap unanswered_;
  FoundJob found_;
};

}  // namespace

FoundJob FindJob(const std::string& id, const SlurmRuns& slurm, const SearchOptions& options) {
  return JobSearch(id, slurm, options).Run();
}

std::string RecordsOfThisNode(const std::vector<std::string>& ids, bool so_far,
                              const SearchOptions& options) {
  SearchOptions own = options;
  own.settings.jobs.shared_folder.clear();
  RecordList list = ReadRecordsOf({ids.begin(), ids.end()}, own);
  if (so_far && std::ranges::any_of(list.records, &JobRecord::running)) {
    const Result<Snapshot> snapshot = ReadNodeOnce(options.node);
    if (snapshot) {
      std::vector<JobRecord> fresh = JobRecordsSoFar(ids.at(0), *snapshot, RunChecks(*snapshot).findings);
      list.records.insert(list.records.begin(), fresh.begin(), fresh.end());
      KeepLatest(list.records);
    } else {
      list.problems.push_back(snapshot.error().message);
    }
  }
  Json json = {{"format", kAnswerFormat}, {"version", kAnswerVersion}};
  json.update(JsonWriter::Encode(list));
  return DumpJson(json, -1);
}

}  // namespace gpuvet::jobs
