#include <algorithm>

#include "base/encoding.h"
#include "base/files.h"
#include "base/folders.h"
#include "base/format.h"
#include "base/run_program.h"
#include "cli/builtin_rules.h"
#include "cli/stress_test_command.h"
#include "profile/rank.h"
#include "render/stress_text.h"
#include "stress/allreduce.h"
#include "stress/reduce_data.h"

namespace gpuvet {
namespace {

using namespace stress;

constexpr size_t kMostSizes = 100'000;
// NCCL's start takes many seconds on a large run.
constexpr Duration kUsualTimeout = 60s;

// As nccl-tests takes it: "4G", "0.5M", "1024".
Result<int64_t> ParseSize(const char* option, const std::string& text) {
  const std::string lower = Lower(text);
  const size_t end = std::min(lower.find_first_of("kmgb"), lower.size());
  std::string_view unit = std::string_view(lower).substr(end);
  const int shift = Consume(unit, "k") ? 10 : Consume(unit, "m") ? 20 : Consume(unit, "g") ? 30 : 0;
  const double bytes =
      ParseDouble(lower.substr(0, end)).value_or(-1) * static_cast<double>(int64_t{1} << shift);
  if (bytes >= 0 && bytes <= static_cast<double>(kMostReduceBytes) &&
      (unit.empty() || unit == "b" || unit == "ib"))
    return static_cast<int64_t>(bytes);
  return Error{Format("{} takes a size such as 8, 64K or 4G, up to {}G, not '{}'", option,
                      kMostReduceBytes >> 30, text)};
}

std::string NamesIn(const auto& table) {
  std::vector<std::string> names;
  for (const auto& row : table) names.emplace_back(row.name);
  return Join(names, ", ");
}

class AllReduceCommand : public StressTestCommand {
 public:
  [[nodiscard]] Help help() const override {
    return {"allreduce", "Measure and verify NCCL's all-reduce, as all_reduce_perf does, without MPI",
            "  gpuvet stress allreduce -b 1M -e 4G -f 2 -g 8\n"
            "  srun -N4 --gpus-per-node=8 gpuvet stress allreduce -b 1M -e 4G -f 2 -g 8\n"
            "  srun -N16 --gpus-per-node=8 gpuvet stress allreduce --pairs -e 1G"};
  }

  std::vector<Option> Options() override {
    return WithSharedOptions(
        {{"-b,--minbytes", "SIZE", "The first size (default 32M)", &first_},
         {"-e,--maxbytes", "SIZE", "The last size (default 32M)", &last_},
         {"-i,--stepbytes", "SIZE", "What each size adds (default 1M)", &step_},
         {"-f,--stepfactor", "N", "Or what it is multiplied by", Option::Whole{&factor_, 1, 1024}},
         {"-g,--ngpus", "N", "GPUs of each task (default: all, or 1 where tasks share a node)",
          Option::Whole{&options_.gpus_per_task, 1, 1024}},
         {"-t,--nthreads", "N", "Multiplies -g; each GPU has a process of its own",
          Option::Whole{&threads_, 1, 1024}},
         {"-n,--iters", "N", "Timed iterations (default 20)", Option::Whole{&iterations_, 1, INT32_MAX}},
         {"-w,--warmup_iters", "N", "Iterations before those (default 1)",
          Option::Whole{&warmups_, 0, INT32_MAX}},
         {"-c,--check", "0|1", "Verify the values (default 1)", Option::Whole{&checks_, 0, INT32_MAX}},
         {"-d,--datatype", "TYPE", "float (the default), half, bfloat16, double, int8, ...",
          &options_.reduction.type},
         {"-o,--op", "OP", "sum (the default), prod, max or min", &options_.reduction.op},
         {"-T", "SECONDS", "As --timeout: the longest time without progress (default 60)",
          Option::Seconds{&timeout_s_}},
         {"--pairs", "", "Run the last size between pairs of nodes, and name the slow ones", &options_.pairs},
         {"--rendezvous", "HOST:PORT", "Where task 0 listens, if srun does not say", &rendezvous_}},
        "--gpu-ids");
  }

 private:
  Status PlanSizes() {
    const Result<int64_t> first = ParseSize("-b", first_.empty() ? "32M" : first_);
    const Result<int64_t> last = ParseSize("-e", last_.empty() ? "32M" : last_);
    const Result<int64_t> step = ParseSize("-i", step_);
    for (const auto* size : {&first, &last, &step}) {
      if (!*size) return size->error();
    }
    if (!first_.empty() && !last_.empty() && *first > *last) return Error{"-b is larger than -e"};
    const int64_t end = last_.empty() ? std::max(*first, *last) : *last;
    for (int64_t size = options_.pairs ? end : std::min(*first, end); size <= end;) {
      options_.sizes_bytes.push_back(size);
      if (options_.sizes_bytes.size() > kMostSizes)
        return Error{Format("that makes more than {} sizes; -f 2 doubles each", kMostSizes)};
      size = std::max(size + 1, factor_ > 1 ? size * *factor_ : size + *step);
    }
    return Ok();
  }

  Status Prepare(const CommonOptions& common, Extras& /*extras*/, SessionOptions& session) override {
    Reduction& reduction = options_.reduction;
    if (FindReduceType(reduction.type) == nullptr)
      return Error{Format("-d takes {}; not '{}'", NamesIn(ReduceTypes()), reduction.type)};
    if (FindReduceOp(reduction.op) == nullptr)
      return Error{Format("-o takes {}; not '{}'", NamesIn(ReduceOps()), reduction.op)};
    if (const Status planned = PlanSizes(); !planned) return planned.error();
    reduction.iterations = iterations_.value();
    reduction.warmups = warmups_.value();
    reduction.checks = checks_ > 0;
    if (threads_) options_.gpus_per_task = options_.gpus_per_task.value_or(1) * *threads_;
    if (!common.timeout_given) session.timeout = kUsualTimeout;
    if (timeout_s_ > 0) session.timeout = FromSeconds(timeout_s_);

    const TextMap variables = VariablesOf(OwnEnvironment());
    const profile::Rank rank = profile::RankIn(variables).value_or(profile::Rank{.of = 1});
    if (rank.of == 0)
      return Error{"the launcher does not say how many tasks there are: set WORLD_SIZE and RANK"};
    const Result<Meeting> meeting = PlanMeeting(variables, rank.number, rank.of, rendezvous_);
    if (!meeting) return meeting.error();
    if (options_.pairs && (rank.of == 1 || meeting->hosts.size() == 1))
      return Error{"--pairs needs two or more nodes, as with srun -N4"};
    options_.meeting = *meeting;
    json_ = common.json;
    return Ok();
  }

  Result<bool> Test(Session& session) override {
    options_.explain = [](const std::string& log) { return ExplainText(log, "NCCL"); };
    options_.on_output = [](const std::string& lines) {
      for (const std::string_view line : Split(lines, '\n')) {
        if (!line.empty()) Log(line);
      }
    };
    size_t printed = 0;
    options_.on_news = [&](const StressResult& result) {
      if (json_) return;
      if (result.rows.empty()) Print(RenderReduceHeading(result));
      for (; printed < result.rows.size(); ++printed) Print(RenderReduceRow(result.rows[printed]));
    };
    return RunAllReduce(session, options_);
  }

  ReduceOptions options_;
  std::string first_;
  std::string last_;
  std::string step_ = "1M";
  std::optional<int64_t> factor_;
  std::optional<int64_t> threads_;
  std::optional<int64_t> iterations_ = Reduction().iterations;
  std::optional<int64_t> warmups_ = Reduction().warmups;
  std::optional<int64_t> checks_ = 1;
  double timeout_s_ = 0;
  std::string rendezvous_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> MakeAllReduceCommand() { return std::make_unique<AllReduceCommand>(); }

}  // namespace gpuvet
