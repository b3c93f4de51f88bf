#include "features/profile/report/text_answer.h"

#include <algorithm>

#include "base/format.h"
#include "features/profile/analysis/phases.h"
#include "features/profile/analysis/steps.h"
#include "features/profile/record_kinds.h"

namespace gpuvet::profile {
namespace {

constexpr size_t kColumnOfIds = 73;
constexpr double kLeastPercentOfDoing = 1;
// Of the whole. A shorter start or end is not worth a table.
constexpr int64_t kPartsOfNotablePhase = 20;
constexpr size_t kRowsOfOtherPhases = 3;

std::string StepsAsText(const Overview& overview, const Terminal& terminal) {
  if (!overview.steps) {
    const bool has_loop = std::ranges::count(overview.phases, "steps", &Overview::PhaseRow::name) > 0;
    return has_loop ? "\nThe steps are too short to count; a higher -F samples more often.\n" : "";
  }
  const Overview::StepsRow& row = *overview.steps;
  const Steps& steps = row.slowest();
  return "\n" +
         terminal.Paragraph(
             0, Format("{}, counted by {}: the median takes {}. The slowest is step {}{}, with {}{}{}.",
                       (row.told_by == kToldByRepeats ? "About " : "") + Count(row.count, "step"),
                       row.told_by, FormatTime(row.median_us), steps.slowest_number,
                       overview.ranks.empty() ? "" : " of " + row.of_slowest.Label(),
                       FormatTime(steps.slowest.wall_us()), row.slowest_did.empty() ? "" : ": ",
                       row.slowest_did));
}

std::string PhaseAsText(const Summary& summary, const Overview::PhaseRow& phase, size_t rows,
                        const Terminal& terminal) {
  const Profile& profile = summary.profile;
  Table table({">SHARE", ">TIME", "FUNCTION", "DOING", "CALLED FROM"});
  for (size_t i = 0;
       i < std::min(rows, phase.doings.size()) && phase.doings[i].percent >= kLeastPercentOfDoing; ++i) {
    const Overview::DoingRow& row = phase.doings[i];
    table.Add({{Format("{:.1f}%", row.percent)},
               {FormatTime(row.wall_us)},
               {NameOfNode(profile, row.node)},
               {row.doing},
               {NameOfNode(profile, CallerOf(profile, row.node)), Ink::kDim}});
  }
  const size_t ranks = summary.overview.ranks.size();
  return Format("\n{} ({}{})\n{}", terminal.Paint(Ink::kBold, Format("Wall time of the {}", phase.name)),
                FormatTime(phase.wall_us), ranks == 0 ? "" : Format(", the mean of {} ranks", ranks),
                table.Render(terminal));
}

std::string RanksAsText(std::vector<Pacer> ranks, size_t rows, const Terminal& terminal) {
  if (ranks.empty()) return {};
  // Of many, those that wait least are the ones to look at.
  const std::string part = ranks.size() > rows ? Format(" ({} of {})", rows, ranks.size()) : "";
  if (ranks.size() > rows) std::ranges::stable_sort(ranks, {}, &Pacer::WaitingPercent);
  Table table({"WHO", "HOST", ">PID", ">STEPS", ">MEDIAN STEP", ">WAITS FOR OTHERS"});
  for (size_t i = 0; i < std::min(rows, ranks.size()); ++i) {
    const std::optional<Steps>& steps = ranks[i].lead->steps;
    table.Add({{ranks[i].Label()},
               {ValueIn(ranks[i].run->facts, fact::kHost)},
               {std::to_string(ranks[i].thread().pid)},
               {steps ? std::to_string(steps->count) : "n/a"},
               {steps ? FormatTime(steps->median_us) : "n/a"},
               {Format("{:.1f}%", ranks[i].WaitingPercent())}});
  }
  return Format("\n{}{}\n{}", terminal.Paint(Ink::kBold, "Ranks"), part, table.Render(terminal));
}

}  // namespace

std::string FindingsAsText(const Summary& summary, const Terminal& terminal) {
  std::string text;
  for (const Slowdown& slowdown : summary.findings) {
    const Finding& finding = slowdown.finding;
    text +=
        Format("{}  {}\n", terminal.Paint(Ink::kBold, Format("{:{}}", finding.title + ".", kColumnOfIds - 2)),
               terminal.Paint(Ink::kDim, "[" + finding.id + "]"));
    text += terminal.Paragraph(2, finding.cause);
    for (const std::string& step : finding.fix)
      text += terminal.Paragraph(2, step, step.starts_with("$ ") ? Ink::kGreen : Ink::kPlain);
    text += "\n";
  }
  return text;
}

std::string CostliestLineAsText(const Summary& summary, const Terminal& terminal) {
  constexpr double kLeastPercentOfLine = 10;
  const Profile& profile = summary.profile;
  const auto steps = std::ranges::find(summary.overview.phases, "steps", &Overview::PhaseRow::name);
  if (steps == summary.overview.phases.end()) return {};
  // A line that calls many things has a row for each of them.
  std::map<std::string, double> percents;
  for (const Overview::DoingRow& row : steps->doings) {
    if (profile.stacks[row.node].owner == Owner::kUser)
      percents[NameOfNode(profile, row.node)] += row.percent;
  }
  const auto most = std::ranges::max_element(percents, {}, [](const auto& entry) { return entry.second; });
  if (most == percents.end() || most->second < kLeastPercentOfLine) return {};
  return terminal.Paragraph(
      0, Format("The costliest place in your code is {}, with about {:.0f}% of the steps.", most->first,
                most->second));
}

std::string OverviewAsText(const Summary& summary, const TextShape& shape, const Terminal& terminal) {
  const Overview& overview = summary.overview;
  std::string text = StepsAsText(overview, terminal);
  std::string rest;
  int64_t wall_us = 0;
  for (const Overview::PhaseRow& phase : overview.phases) wall_us += phase.wall_us;
  for (const Overview::PhaseRow& phase : overview.phases) {
    if (phase.name == "steps" || phase.name == "run") {
      text += PhaseAsText(summary, phase, shape.rows, terminal);
    } else if (kPartsOfNotablePhase * phase.wall_us >= wall_us) {
      rest += PhaseAsText(summary, phase, shape.is_short ? kRowsOfOtherPhases : shape.rows, terminal);
    }
  }
  return text + rest + RanksAsText(overview.ranks, shape.rows, terminal);
}

}  // namespace gpuvet::profile
