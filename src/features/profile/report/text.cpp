#include "base/text.h"

#include <algorithm>

#include "base/encoding.h"
#include "base/format.h"
#include "features/profile/record_kinds.h"
#include "features/profile/report/text_answer.h"
#include "features/profile/report/text_cuda.h"
#include "features/profile/report/text_table.h"

namespace gpuvet::profile {
namespace {

std::string FirstBusyTime(const auto& gpu_row) {
  if (gpu_row.first_busy_at_us) return FormatTime(*gpu_row.first_busy_at_us);
  return gpu_row.mean_percent ? "never" : "n/a";
}

constexpr double kLeastPercentInTree = 2;
constexpr size_t kDeepestIndent = 24;
constexpr int64_t kPercentOfChiefWait = 50;
// Of the wall time. The short form leaves out smaller waits.
constexpr int64_t kPartsOfNotableWait = 20;

std::string SourceOf(const Summary::FunctionRow& row) {
  if (row.hottest == nullptr) return std::string(row.function->HomeName());
  return Format("{}:{}", BaseName(row.hottest->file), row.hottest->line);
}

class Report {
 public:
  Report(const Summary& summary, const TextShape& shape, const Terminal& terminal)
      : summary_(summary), shape_(shape), terminal_(terminal) {}

  std::string Render() && {
    text_ = FindingsAsText(summary_, terminal_);
    if (summary_.findings.empty()) {
      text_ += terminal_.Paint(Ink::kBold, "No cause of slowness was found.") + "\n";
      AddChiefWait();
      text_ += CostliestLineAsText(summary_, terminal_);
      text_ += "\n";
    }
    text_ += terminal_.Paint(Ink::kBold, summary_.Headline()) + "\n";
    for (const std::string& note : summary_.notes)
      text_ += terminal_.Paragraph(0, "note: " + note, Ink::kYellow);
    const bool names_straggler = std::ranges::any_of(
        summary_.findings, [](const Slowdown& one) { return one.finding.id == "slow.straggler"; });
    for (size_t i = 0; i < std::min(summary_.odd_runs.size(), shape_.rows) && !names_straggler; ++i)
      text_ += terminal_.Paragraph(0, Describe(summary_.odd_runs[i]), Ink::kRed);
    if (!summary_.cuda.slow_start.empty())
      text_ += terminal_.Paragraph(0, "slow start: " + summary_.cuda.slow_start, Ink::kRed);
    text_ += OverviewAsText(summary_, shape_, terminal_);
    text_ += GpuTimesAsText(summary_.cuda, shape_, terminal_);
    AddFunctions();
    if (!shape_.is_short) {
      AddTree();
      AddProcesses();
      AddThreads();
    }
    AddWaits();
    AddRanges();
    text_ += CudaWorkAsText(summary_.cuda, shape_, terminal_);
    AddGpus();
    return std::move(text_);
  }

 private:
  [[nodiscard]] std::string Share(int64_t time_us) const {
    return Format("{:.1f}%", summary_.Percent(time_us));
  }

  // Where it is most of the run, the tables of CPU time would hide the answer.
  void AddChiefWait() {
    const auto row = std::ranges::find_if(summary_.waits, &Summary::WaitRow::of_main_thread);
    if (!summary_.overview.ranks.empty() || row == summary_.waits.end() || row->is_idle || row->node == 0 ||
        summary_.wall_us == 0)
      return;
    const int64_t percent = std::min<int64_t>(
        100 * (row->cost.wait_us / std::max<int64_t>(row->threads, 1)) / summary_.wall_us, 100);
    if (percent >= kPercentOfChiefWait)
      text_ += terminal_.Paragraph(0, Format("{} waits for {}% of the run: {}", row->thread, percent,
                                             Shorten(Printable(row->place), 2 * kLongestName)));
  }

  void AddFunctions() {
    const auto cells_of = [&](const Summary::FunctionRow& row) {
      return std::vector<Table::Cell>{{Share(row.self_us)},
                                      {Share(row.total_us)},
                                      {Short(row.function->name)},
                                      {SourceOf(row), Ink::kDim}};
    };
    const std::vector<std::string_view> headings = {">SELF", ">TOTAL", "FUNCTION", "WHERE"};
    std::vector<Summary::FunctionRow> rows = summary_.functions;
    std::erase_if(rows, [](const Summary::FunctionRow& row) { return row.self_us == 0; });
    tables_.Add("CPU time by function", headings, rows, cells_of);
    // The wall time by the user's functions has said it.
    if (shape_.is_short && summary_.overview.steps) return;
    rows = summary_.functions;
    // What nearly every stack passes through tells nothing, and the short form has no room for it.
    std::erase_if(rows, [&](const Summary::FunctionRow& row) {
      return IsSystem(*row.function) ||
             (shape_.is_short && (summary_.Percent(row.total_us) > 95 ||
                                  summary_.Percent(row.total_us - row.self_us) < kLeastPercentInTree));
    });
    std::ranges::stable_sort(rows, {}, [](const Summary::FunctionRow& row) { return -row.total_us; });
    tables_.Add("CPU time, including the functions that they call", headings, rows, cells_of);
  }

  void AddBranches(const CallTree::Branch& parent, size_t indent) {
    std::vector<uint32_t> shown = parent.children;
    const auto& branches = summary_.tree.branches();
    std::erase_if(shown, [&](uint32_t child) {
      return summary_.Percent(branches[child].total_us) < kLeastPercentInTree;
    });
    for (const uint32_t child : shown) {
      const CallTree::Branch& branch = branches[child];
      // A chain without forks is not indented, or deep stacks would run off the screen.
      text_ +=
          Format("{:>6}  {:{}}{}{}\n", Share(branch.total_us), "", std::min(indent, kDeepestIndent) * 2,
                 shown.size() > 1 ? "- " : "", Short(summary_.profile.functions[branch.function].Label()));
      AddBranches(branch, indent + (shown.size() > 1 ? 1 : 0));
    }
  }

  void AddTree() {
    if (summary_.total.samples == 0) return;
    text_ += Format("\n{} (from {}%; each line calls the next, and - marks a fork)\n",
                    terminal_.Paint(Ink::kBold, "Call tree"), kLeastPercentInTree);
    AddBranches(summary_.tree.branches()[0], 0);
  }

  void AddProcesses() {
    tables_.Add("Processes", {">CPU", ">MOST MEMORY", ">PID", ">RANK", "NAME"}, summary_.overview.processes,
                [](const Overview::ProcessRow& row) {
                  return std::vector<Table::Cell>{
                      {FormatTime(row.cpu_us)},
                      {row.most_resident_kib ? Format("{} MiB", *row.most_resident_kib / 1024) : "n/a"},
                      {std::to_string(row.main->pid)},
                      {row.main->rank ? std::to_string(*row.main->rank) : ""},
                      {row.main->name}};
                });
  }

  void AddThreads() {
    tables_.Add("Threads", {">CPU", ">WAITING", ">PREEMPTED", ">PID", ">TID", "NAME"}, summary_.threads,
                [&](const Summary::ThreadRow& row) {
                  const Thread& thread = *row.thread;
                  const bool is_known = ValueIn(row.run->facts, fact::kSampler) == kPerfSampler;
                  std::string owner = summary_.profile.runs.size() > 1 ? row.run->Label() : "";
                  if (thread.rank && !summary_.overview.ranks.empty())
                    owner = Format("rank {}", *thread.rank);
                  return std::vector<Table::Cell>{
                      {FormatTime(thread.total.cpu_us)},
                      {FormatTime(thread.total.wait_us + thread.short_waits_us)},
                      {is_known ? FormatTime(thread.preempted_us) : "n/a"},
                      {std::to_string(thread.pid)},
                      {std::to_string(thread.tid)},
                      {thread.name + (owner.empty() ? "" : Format(" ({})", owner))}};
                });
  }

  void AddWaits() {
    std::vector<Summary::WaitRow> rows = summary_.waits;
    std::erase_if(rows, [&](const Summary::WaitRow& row) {
      if (row.is_idle) return true;
      return shape_.is_short && (row.node == 0 ? row.cost.wait_us < 100'000
                                               : row.cost.wait_us < summary_.wall_us / kPartsOfNotableWait);
    });
    tables_.Add(
        "Waits", {">TIME", ">LONGEST", ">FROM", "THREAD", "WHERE"}, rows, [&](const Summary::WaitRow& row) {
          return std::vector<Table::Cell>{{FormatTime(row.cost.wait_us)},
                                          {FormatTime(row.cost.longest_wait_us)},
                                          {FormatTime(row.cost.longest_wait_at_us)},
                                          {row.thread + (row.threads > 1 ? Format(" x{}", row.threads) : "")},
                                          {Shorten(Printable(row.place), 2 * kLongestName)}};
        });
  }

  void AddRanges() {
    const bool has_gpu = !summary_.cuda.gpus.empty();
    std::vector<std::string_view> headings = {">TIME", ">COUNT", ">MEAN", ">LONGEST", "NAME"};
    if (has_gpu) headings.insert(headings.end() - 1, ">GPU TIME");
    tables_.Add("NVTX ranges", headings, summary_.ranges, [&](const auto& row) {
      const RangeTotal& total = row.second;
      std::vector<Table::Cell> cells = {{FormatTime(total.total_us)},
                                        {std::to_string(total.count)},
                                        {FormatTime(total.total_us / total.count)},
                                        {FormatTime(total.longest_us)}};
      if (has_gpu) cells.emplace_back(total.gpu_ns > 0 ? FormatShortTime(total.gpu_ns) : "0");
      cells.emplace_back(row.first +
                         (total.unfinished > 0 ? Format(" ({} not ended)", total.unfinished) : ""));
      return cells;
    });
    if (shape_.is_short) return;
    tables_.Add("NVTX marks", {">COUNT", "NAME"}, std::vector(summary_.marks.begin(), summary_.marks.end()),
                [](const auto& row) {
                  return std::vector<Table::Cell>{{std::to_string(row.second)}, {row.first}};
                });
  }

  void AddGpus() {
    tables_.Add("GPUs", {"HOST", ">GPU", ">MEAN USE", ">FIRST BUSY", ">MOST MEMORY", ">MEAN POWER"},
                summary_.gpus, [](const Summary::GpuRow& row) {
                  return std::vector<Table::Cell>{
                      {row.host},
                      {std::to_string(row.index)},
                      {row.mean_percent ? Format("{:.0f}%", *row.mean_percent) : "n/a"},
                      {FirstBusyTime(row)},
                      {row.most_memory_mib ? Format("{} MiB", *row.most_memory_mib) : "n/a"},
                      {row.mean_watts ? Format("{:.0f} W", *row.mean_watts) : "n/a"}};
                });
  }

  const Summary& summary_;
  const TextShape& shape_;
  const Terminal& terminal_;
  std::string text_;
  TextTables tables_{terminal_, shape_.rows, text_};
};

}  // namespace

std::string AsText(const Summary& summary, const TextShape& shape, const Terminal& terminal) {
  return Report(summary, shape, terminal).Render();
}

}  // namespace gpuvet::profile
