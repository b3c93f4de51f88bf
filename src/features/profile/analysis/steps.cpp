#include "features/profile/analysis/steps.h"

#include <re2/re2.h>

#include <algorithm>
#include <set>

#include "base/format.h"
#include "features/profile/record_kinds.h"

namespace gpuvet::profile {
namespace {

constexpr size_t kFewestSteps = 3;
constexpr int64_t kFewestRepeats = 5;
// A call that takes less than a sample's period is missed in some steps, and one line of a hot loop comes and
// goes at random. Either has few looks in a row.
constexpr double kFewestLooksInARow = 1.5;
constexpr double kLooksToBeSure = 2.5;
constexpr double kFewestLooksInAStep = 6;
constexpr double kLeastShareOfLife = 0.25;
// Where a call is too brief to be seen each time, several steps seem to be one.
constexpr double kLeastRegularShare = 0.7;
constexpr int64_t kLongestLookUs = 1000;

int64_t MedianOf(std::vector<int64_t> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

// With gradient accumulation, the usual step of the optimizer holds several passes. Where samples have only
// missed the optimizer now and then, it holds one.
bool Accumulates(const Loop& optimizer, const Loop& passes) {
  if (optimizer.steps_us.empty() || 5 * optimizer.steps_us.size() > 3 * passes.steps_us.size()) return false;
  const auto first_after = [&](int64_t time_us) {
    return std::ranges::upper_bound(passes.steps_us, time_us, {},
                                    [](const auto& pass) { return (pass.first + pass.second) / 2; });
  };
  std::vector<int64_t> counts;
  for (const auto& [from_us, to_us] : optimizer.steps_us)
    counts.push_back(first_after(to_us) - first_after(from_us));
  return MedianOf(counts) >= 2;
}

std::optional<Loop> LoopOfRanges(const Run& run, size_t thread) {
  static const RE2 kStep(
      R"((?i)(?:profiler|train(?:ing)?|global|time|main)?[ _]?(?:step|iter(?:ation)?|batch)[ _#:=]*\d*)");
  static const RE2 kNumber(R"([ _#:=]*\d+$)");
  std::map<std::string, Loop> by_name;
  std::unordered_map<std::string_view, Loop*> loops;
  for (const Range& range : run.ranges) {
    if (range.thread != thread || !range.length_us) continue;
    const auto [known, is_new] = loops.try_emplace(range.name);
    if (is_new && RE2::FullMatch(range.name, kStep)) {
      std::string stem = range.name;
      RE2::Replace(&stem, kNumber, "");
      known->second = &by_name[stem];
      known->second->told_by = Format("the range \"{}\"", stem);
    }
    if (known->second != nullptr)
      known->second->steps_us.emplace_back(range.start_us, range.start_us + *range.length_us);
  }
  // A range "step" may be that of the optimizer, inside a range "iteration".
  std::optional<Loop> longest;
  int64_t longest_us = 0;
  for (auto& [name, loop] : by_name) {
    std::ranges::sort(loop.steps_us);
    int64_t time_us = 0;
    for (const auto& [from_us, to_us] : loop.steps_us) time_us += to_us - from_us;
    loop.from_us = loop.steps_us.front().first;
    loop.to_us = loop.steps_us.back().second;
    // What lies between them, such as the wait for a batch, belongs to the step that follows.
    if (2 * time_us < loop.to_us - loop.from_us) {
      for (size_t i = 1; i < loop.steps_us.size(); ++i) loop.steps_us[i].first = loop.steps_us[i - 1].second;
    }
    if (name == kProfilerStep) return std::move(loop);
    if (time_us <= longest_us || loop.steps_us.size() < kFewestSteps) continue;
    longest = std::move(loop);
    longest_us = time_us;
  }
  return longest;
}

// Finds the line of the job's own code that each step passes once.
class StackLoop {
 public:
  StackLoop(const Profile& profile, const Thread& thread)
      : profile_(profile),
        track_(thread.track),
        look_us_(std::max(thread.track.grid_us(), thread.total.samples > 0
                                                      ? thread.total.cpu_us / thread.total.samples
                                                      : kLongestLookUs)) {
    for (size_t place = 0; place < track_.moments().size(); ++place) Visit(place);
    ForgetStrays();
  }

  std::optional<Loop> Find(bool needs_landmark) {
    const Site* landmark = nullptr;
    std::vector<const Site*> clear;
    for (const Site& site : sites_) {
      if (site.visits < static_cast<int64_t>(kFewestSteps)) continue;
      if (site.landmark != Landmark::kNone && (landmark == nullptr || RankOf(site) > RankOf(*landmark)))
        landmark = &site;
      if (IsClear(site)) clear.push_back(&site);
    }
    std::ranges::stable_sort(clear, {}, [](const Site* site) { return -site->wall_us; });
    if (landmark != nullptr) return LoopAround(*landmark, std::move(clear));
    if (needs_landmark) return std::nullopt;
    std::erase_if(clear, [&](const Site* site) { return !MayBeTheLoop(*site); });
    clear.resize(std::min(clear.size(), kMostTries));
    for (const Site* site : clear) {
      if (Loop loop = LoopThrough(*site); loop.steps_us.size() >= kFewestSteps && IsRegular(*site))
        return loop;
    }
    return std::nullopt;
  }

 private:
  static constexpr std::array kStepLandmarks = {Landmark::kBackward, Landmark::kOptimizerStep};
  static constexpr size_t kMostTries = 6;
  static constexpr uint32_t kNoSite = UINT32_MAX;

  // A line of the job's own code, with the lines that lead to it. The optimizer's step and the backward pass
  // are sites of their own below that, since one line can call both.
  struct Site {
    uint32_t node = 0;
    uint32_t caller = kNoSite;
    int64_t visits = 0;
    size_t next_place = SIZE_MAX;  // at which its last visit would go on
    int64_t wall_us = 0;
    double looks = 0;
    double looks_before_first = 0;
    double looks_to_last = 0;
    int64_t from_us = 0;
    int64_t to_us = 0;
    Landmark landmark = Landmark::kNone;
    int64_t imports_us = 0;
  };

  static std::pair<bool, int64_t> RankOf(const Site& site) {
    return {site.landmark == Landmark::kOptimizerStep, site.visits};
  }

  uint32_t SiteOf(uint32_t node) {
    const uint32_t own = profile_.stacks[node].own_node;
    if (own == 0) return kNoSite;
    if (const auto known = site_ids_.find(own); known != site_ids_.end()) return known->second;
    return site_ids_[own] = SiteBelow(SiteOf(profile_.nodes[own].parent), own, Landmark::kNone);
  }

  // The frames between the job's own can differ, as where a stack is cut.
  uint32_t SiteBelow(uint32_t caller, uint32_t node, Landmark landmark) {
    const auto [known, is_new] =
        sites_by_line_.try_emplace({caller, profile_.nodes[node].frame, landmark}, sites_.size());
    if (is_new) sites_.push_back({.node = node, .caller = caller, .landmark = landmark});
    return known->second;
  }

  void Visit(size_t place) {
    const Moment& moment = track_.moments()[place];
    const int64_t length_us = track_.LengthUs(place);
    const StackTraits& stack = profile_.stacks[moment.node];
    uint32_t& innermost = moment_sites_.emplace_back(SiteOf(moment.node));
    // A stack that could not be read breaks no visit.
    if (innermost == kNoSite) return;
    if (std::ranges::count(kStepLandmarks, stack.landmark) > 0)
      innermost = SiteBelow(innermost, stack.own_node, stack.landmark);
    const double looks = static_cast<double>(moment.is_wait() ? length_us : moment.cpu_us) /
                         static_cast<double>(std::max<int64_t>(look_us_, 1));
    life_us_ += stack.activity == Activity::kImports ? 0 : length_us;
    for (uint32_t id = innermost; id != kNoSite; id = sites_[id].caller) {
      Site& site = sites_[id];
      if (site.next_place != seen_ && site.visits++ == 0) {
        site.looks_before_first = looks_;
        site.from_us = track_.StartUs(place);
      }
      site.next_place = seen_ + 1;
      site.wall_us += length_us;
      site.imports_us += stack.activity == Activity::kImports ? length_us : 0;
      site.looks += looks;
      site.looks_to_last = looks_ + looks;
      site.to_us = moment.end_us;
    }
    looks_ += looks;
    ++seen_;
  }

  // While Python ends, a sample can still get frames that it has left behind.
  void ForgetStrays() {
    constexpr size_t kMostStrays = 3;
    constexpr size_t kMomentsToBeAlone = 10;
    std::vector<size_t> last_places;
    for (size_t place = moment_sites_.size(); place-- > 0 && last_places.size() <= kMostStrays;) {
      if (moment_sites_[place] == kNoSite) continue;
      if (!last_places.empty() && last_places.back() - place > kMomentsToBeAlone) {
        for (const size_t stray : std::exchange(last_places, {})) moment_sites_[stray] = kNoSite;
      }
      last_places.push_back(place);
    }
  }

  static double LooksWithin(const Site& site) { return site.looks / static_cast<double>(site.visits); }

  static double LooksBetween(const Site& site) {
    return (site.looks_to_last - site.looks_before_first - site.looks) / static_cast<double>(site.visits - 1);
  }

  // The fewer, the more often a visit, or the gap between two, is missed.
  static double LooksInARow(const Site& site) { return std::min(LooksWithin(site), LooksBetween(site)); }

  static bool IsClear(const Site& site) {
    return LooksInARow(site) >= kFewestLooksInARow &&
           LooksWithin(site) + LooksBetween(site) >= kFewestLooksInAStep;
  }

  [[nodiscard]] bool MayBeTheLoop(const Site& site) const {
    return site.visits >= kFewestRepeats && 2 * site.imports_us < site.wall_us &&
           static_cast<double>(site.to_us - site.from_us) >=
               kLeastShareOfLife * static_cast<double>(life_us_);
  }

  // By its own work in each visit, which waits for other ranks or for a CPU do not change.
  [[nodiscard]] bool IsRegular(const Site& site) const {
    const auto anchor = static_cast<uint32_t>(&site - sites_.data());
    std::vector<int64_t> lengths_us;
    for (const auto& [first, last] : VisitsOf(anchor, RelationsTo(anchor))) {
      int64_t& work_us = lengths_us.emplace_back();
      for (size_t place = first; place <= last; ++place)
        work_us +=
            track_.moments()[place].is_wait() ? track_.LengthUs(place) : track_.moments()[place].cpu_us;
    }
    const int64_t median_us = MedianOf(lengths_us);
    const auto regular = std::ranges::count_if(lengths_us, [&](int64_t length_us) {
      return 3 * length_us >= 2 * median_us && 2 * length_us <= 3 * median_us;
    });
    return static_cast<double>(regular) >= kLeastRegularShare * static_cast<double>(lengths_us.size());
  }

  // Brief lines all miss a few steps, so the median gives way to a clearer line that counts a few more.
  [[nodiscard]] std::optional<Loop> LoopByVote(const std::vector<const Site*>& voters) const {
    struct Vote {
      Loop loop;
      double clarity = 0;
    };
    if (voters.empty()) return std::nullopt;
    std::vector<Vote> votes;
    for (const Site* site : voters)
      votes.push_back({LoopThrough(*site), std::min(LooksInARow(*site), kLooksToBeSure)});
    std::ranges::stable_sort(votes, {}, [](const Vote& vote) { return vote.loop.steps_us.size(); });
    const auto median = votes.begin() + std::ssize(votes) / 2;
    const auto too_many = std::find_if(median, votes.end(), [&](const Vote& vote) {
      return 3 * vote.loop.steps_us.size() > 4 * median->loop.steps_us.size();
    });
    return std::move(std::ranges::max_element(median, too_many, {}, &Vote::clarity)->loop);
  }

  // The optimizer's step can be too short to be seen each time, so the lines beside it have a vote.
  [[nodiscard]] Loop LoopAround(const Site& landmark, std::vector<const Site*> clear) const {
    std::erase_if(clear, [&](const Site* site) {
      const bool is_beside =
          site->caller == landmark.caller ||
          (site->caller == sites_[landmark.caller].caller && site != &sites_[landmark.caller]);
      return !is_beside || 2 * site->visits <= landmark.visits;
    });
    clear.resize(std::min(clear.size(), kMostTries));
    std::optional<Loop> voted = LoopByVote(clear);
    Loop loop = LoopThrough(landmark);
    const bool is_sure =
        IsClear(landmark) && landmark.looks >= kLooksToBeSure * static_cast<double>(landmark.visits);
    const bool accumulates = IsClear(landmark) && voted && Accumulates(loop, *voted);
    if (voted && !is_sure && !accumulates) loop = std::move(*voted);
    // One long pause can make a line that comes and goes at random look like a step.
    const auto brief = std::ranges::count_if(loop.steps_us, [&](const auto& step) {
      return static_cast<double>(step.second - step.first) <
             kFewestLooksInAStep * static_cast<double>(look_us_);
    });
    if ((!voted && !IsClear(landmark)) || loop.steps_us.size() < kFewestSteps ||
        2 * brief > std::ssize(loop.steps_us))
      loop.steps_us.clear();
    if (landmark.landmark == Landmark::kOptimizerStep) loop.told_by = "the optimizer's step";
    return loop;
  }

  // How a site lies to the anchor.
  struct Relation {
    uint32_t branch = kNoSite;  // where its calls leave those of the anchor; the anchor for what is inside it
    bool is_later = false;      // in the source
  };

  [[nodiscard]] std::vector<Relation> RelationsTo(uint32_t anchor) const {
    std::map<uint32_t, uint32_t> next_on_path;
    for (uint32_t id = anchor; id != kNoSite; id = sites_[id].caller) next_on_path[sites_[id].caller] = id;
    std::vector<Relation> relations;
    // A caller comes before those that it calls.
    for (uint32_t id = 0; id < sites_.size(); ++id) {
      const auto sibling = next_on_path.find(sites_[id].caller);
      if (sibling == next_on_path.end()) {
        relations.push_back(Relation(relations[sites_[id].caller]));
        continue;
      }
      const Frame& own = profile_.frames[profile_.nodes[sites_[id].node].frame];
      const Frame& other = profile_.frames[profile_.nodes[sites_[sibling->second].node].frame];
      relations.push_back({id, own.function == other.function && own.line > other.line});
    }
    return relations;
  }

  // Whether each gap, and the visits on both sides of it, are about as long as they usually are.
  [[nodiscard]] std::vector<bool> GapsInRhythm(const std::vector<std::pair<size_t, size_t>>& visits) const {
    std::vector<int64_t> visits_us;
    std::vector<int64_t> gaps_us;
    for (size_t i = 0; i < visits.size(); ++i) {
      const int64_t from_us = track_.StartUs(visits[i].first);
      visits_us.push_back(track_.moments()[visits[i].second].end_us - from_us);
      if (i > 0) gaps_us.push_back(from_us - track_.moments()[visits[i - 1].second].end_us);
    }
    const int64_t least_visit_us = 2 * MedianOf(visits_us) / 3;
    const int64_t least_gap_us = 2 * MedianOf(gaps_us) / 3;
    std::vector<bool> is_in_rhythm;
    for (size_t i = 0; i < gaps_us.size(); ++i)
      is_in_rhythm.push_back(gaps_us[i] >= least_gap_us &&
                             std::min(visits_us[i], visits_us[i + 1]) >= least_visit_us);
    return is_in_rhythm;
  }

  // The first and last places of each visit.
  [[nodiscard]] std::vector<std::pair<size_t, size_t>> VisitsOf(
      uint32_t anchor, const std::vector<Relation>& relations) const {
    std::vector<std::pair<size_t, size_t>> visits;
    bool is_inside = false;
    for (size_t place = 0; place < moment_sites_.size(); ++place) {
      if (moment_sites_[place] == kNoSite) continue;
      const bool was_inside = std::exchange(is_inside, relations[moment_sites_[place]].branch == anchor);
      if (is_inside && !was_inside) visits.emplace_back(place, place);
      if (is_inside) visits.back().second = place;
    }
    if (visits.size() < 2) return visits;
    // Python's frames are read a little late, so a visit can seem to be broken. Between two true ones, the
    // thread passes most of the lines that it usually does or, as brief lines are missed, some in the usual
    // time.
    std::vector<std::set<uint32_t>> passed(visits.size() - 1);
    std::map<uint32_t, size_t> counts;
    for (size_t i = 0; i < passed.size(); ++i) {
      for (size_t place = visits[i].second + 1; place < visits[i + 1].first; ++place) {
        if (moment_sites_[place] != kNoSite) passed[i].insert(relations[moment_sites_[place]].branch);
      }
      for (const uint32_t branch : passed[i]) ++counts[branch];
    }
    std::erase_if(counts, [&](const auto& entry) { return 5 * entry.second < 3 * passed.size(); });
    const std::vector<bool> is_in_rhythm = GapsInRhythm(visits);
    std::vector<std::pair<size_t, size_t>> whole = {visits[0]};
    for (size_t i = 0; i < passed.size(); ++i) {
      const auto usual =
          std::ranges::count_if(passed[i], [&](uint32_t branch) { return counts.contains(branch); });
      if (2 * usual >= std::ssize(counts) || (usual > 0 && is_in_rhythm[i])) whole.push_back(visits[i + 1]);
      whole.back().second = visits[i + 1].second;
    }
    return whole;
  }

  // A step runs from the top of the loop's body to its bottom, wherever the anchor stands in it.
  [[nodiscard]] Loop LoopThrough(const Site& site) const {
    const auto anchor = static_cast<uint32_t>(&site - sites_.data());
    const std::vector<Relation> relations = RelationsTo(anchor);
    const auto visits = VisitsOf(anchor, relations);
    if (visits.empty()) return {.from_us = site.from_us, .to_us = site.to_us};
    const auto relation_at = [&](size_t place) {
      return moment_sites_[place] == kNoSite ? Relation() : relations[moment_sites_[place]];
    };
    std::vector<bool> in_body(sites_.size());
    for (size_t place = visits.front().first; place <= visits.back().second; ++place) {
      if (moment_sites_[place] != kNoSite) in_body[relation_at(place).branch] = true;
    }
    // How many moments from `start` on still belong to the loop. A line of it may not have been seen before.
    const auto reach = [&](size_t start, size_t room, bool forwards) {
      size_t best = 0;
      int64_t credit_us = 0;
      for (size_t count = 1; count <= room && credit_us > -10 * look_us_; ++count) {
        const size_t place = forwards ? start + count : start - count;
        const Relation relation = relation_at(place);
        const bool belongs = relation.branch != kNoSite && in_body[relation.branch];
        credit_us += belongs ? track_.LengthUs(place) : -track_.LengthUs(place);
        if (credit_us < 0) continue;
        best = count;
        credit_us = 0;
      }
      return best;
    };
    Loop loop{.told_by = std::string(kToldByRepeats),
              .from_us = track_.StartUs(visits[0].first - reach(visits[0].first, visits[0].first, false)),
              .is_under_import = profile_.stacks[site.node].activity == Activity::kImports};
    loop.to_us = loop.from_us;
    for (size_t i = 0; i < visits.size(); ++i) {
      size_t last = visits[i].second;
      if (i + 1 == visits.size()) last += reach(last, moment_sites_.size() - 1 - last, true);
      while (i + 1 < visits.size() &&
             (relation_at(last + 1).is_later || relation_at(last + 1).branch == kNoSite))
        ++last;
      const int64_t to_us = track_.moments()[last].end_us;
      loop.steps_us.emplace_back(std::exchange(loop.to_us, to_us), to_us);
    }
    return loop;
  }

  const Profile& profile_;
  const WallTrack& track_;
  int64_t look_us_;
  std::vector<Site> sites_;
  std::unordered_map<uint32_t, uint32_t> site_ids_;
  std::map<std::tuple<uint32_t, uint32_t, Landmark>, uint32_t> sites_by_line_;
  std::vector<uint32_t> moment_sites_;
  size_t seen_ = 0;
  double looks_ = 0;
  int64_t life_us_ = 0;
};

}  // namespace

std::optional<Loop> FindLoop(const Profile& profile, const Run& run, size_t thread) {
  if (std::optional<Loop> loop = run.has_all_ranges ? LoopOfRanges(run, thread) : std::nullopt) return loop;
  // A trace is often of one step, in which a model's layers repeat.
  return StackLoop(profile, run.threads[thread]).Find(ValueIn(run.facts, fact::kSampler) == kTorchProfiler);
}

}  // namespace gpuvet::profile
