#include "features/profile/analysis/stack_loop.h"

#include <algorithm>

#include "features/profile/analysis/rounds.h"

namespace gpuvet::profile {
namespace {

constexpr std::string_view kToldByOptimizer = "the optimizer's step";
constexpr std::string_view kToldByBackward = "the backward pass";

constexpr int64_t kFewestRepeats = 5;
// A call that takes less than a sample's period is missed in some steps, and one line of a hot loop comes and
// goes at random. Either has few looks in a row.
constexpr double kFewestLooksInARow = 1.5;
// Shares of a line's rounds that are in doubt.
constexpr double kMostDoubtToBeSure = 0.1;
constexpr double kMostDoubtToBeUseful = 0.5;
// Most rounds that are in doubt are right all the same.
constexpr double kDoubtsOfLackingRound = 3;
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
    const Site* landmark = MostVisited(Landmark::kOptimizerStep);
    if (landmark == nullptr) landmark = MostVisited(Landmark::kBackward);
    std::vector<const Site*> lines;
    for (const Site& site : sites_) {
      if (Repeats(site) && IsLongEnough(site)) lines.push_back(&site);
    }
    std::ranges::stable_sort(lines, {}, [](const Site* site) { return -site->wall_us; });
    if (landmark != nullptr) return LoopAround(*landmark, std::move(lines));
    if (needs_landmark) return std::nullopt;
    std::erase_if(lines, [&](const Site* site) { return !IsClear(*site) || !MayBeTheLoop(*site); });
    lines.resize(std::min(lines.size(), kMostTries));
    for (const Site* site : lines) {
      if (const Anchor anchor = AnchorAt(*site); anchor.count() >= kFewestSteps && IsRegular(anchor))
        return LoopThrough(anchor, kToldByRepeats);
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

  // How a site lies to the anchor.
  struct Relation {
    uint32_t branch = kNoSite;  // where its calls leave those of the anchor; the anchor for what is inside it
    bool is_later = false;      // in the source
  };

  // A site by which the rounds of the loop are counted.
  struct Anchor {
    const Site* site = nullptr;
    std::vector<Relation> relations;  // by site
    Rounds rounds;

    [[nodiscard]] size_t count() const { return rounds.visits.size(); }
    [[nodiscard]] bool is_sure() const { return rounds.doubt <= kMostDoubtToBeSure; }
    [[nodiscard]] bool is_useful() const { return rounds.doubt <= kMostDoubtToBeUseful; }
  };

  [[nodiscard]] double LooksAt(size_t place) const {
    const Moment& moment = track_.moments()[place];
    return static_cast<double>(moment.is_wait() ? track_.LengthUs(place) : moment.cpu_us) /
           static_cast<double>(std::max<int64_t>(look_us_, 1));
  }

  static bool Repeats(const Site& site) { return std::cmp_greater_equal(site.visits, kFewestSteps); }

  [[nodiscard]] const Site* MostVisited(Landmark landmark) const {
    const Site* most = nullptr;
    for (const Site& site : sites_) {
      if (site.landmark == landmark && Repeats(site) && (most == nullptr || site.visits > most->visits))
        most = &site;
    }
    return most;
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
    const double looks = LooksAt(place);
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

  static bool IsLongEnough(const Site& site) {
    return LooksWithin(site) >= kFewestLooksInARow &&
           LooksWithin(site) + LooksBetween(site) >= kFewestLooksInAStep;
  }

  // Neither a visit nor the gap between two is often missed.
  static bool IsClear(const Site& site) {
    return IsLongEnough(site) && LooksBetween(site) >= kFewestLooksInARow;
  }

  [[nodiscard]] bool MayBeTheLoop(const Site& site) const {
    return site.visits >= kFewestRepeats && 2 * site.imports_us < site.wall_us &&
           static_cast<double>(site.to_us - site.from_us) >=
               kLeastShareOfLife * static_cast<double>(life_us_);
  }

  // By its own work in each visit, which waits for other ranks or for a CPU do not change.
  [[nodiscard]] bool IsRegular(const Anchor& anchor) const {
    std::vector<int64_t> lengths_us;
    for (const auto& [first, last] : anchor.rounds.visits) {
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

  [[nodiscard]] std::vector<Anchor> AnchorsAt(const std::vector<const Site*>& sites) const {
    std::vector<Anchor> anchors;
    for (const Site* site : sites) {
      if (anchors.size() == kMostTries) break;
      if (Anchor anchor = AnchorAt(*site); anchor.count() > 0) anchors.push_back(std::move(anchor));
    }
    return anchors;
  }

  // Among the lines that count about as many rounds as the median does, the one that leaves least in doubt. A
  // line can be clear and yet not run in every round, so what it lacks counts against it.
  static std::optional<Anchor> Elect(std::vector<Anchor> voters) {
    if (voters.empty()) return std::nullopt;
    std::ranges::stable_sort(voters, std::greater(), &Anchor::count);
    const size_t median = voters[(voters.size() - 1) / 2].count();
    const auto first =
        std::ranges::find_if(voters, [&](const Anchor& voter) { return 3 * voter.count() <= 4 * median; });
    return std::move(*std::ranges::min_element(first, voters.end(), {}, [&](const Anchor& voter) {
      const auto lacking = static_cast<double>(median - std::min(median, voter.count()));
      return voter.rounds.doubt + kDoubtsOfLackingRound * lacking / static_cast<double>(median);
    }));
  }

  [[nodiscard]] bool IsBeside(const Site& site, const Site& landmark) const {
    return site.caller == landmark.caller ||
           (site.caller == sites_[landmark.caller].caller && &site != &sites_[landmark.caller]);
  }

  // The backward pass tells a round of training from one of validation. If it is too brief to be seen each
  // time, the lines beside it and beside the optimizer's step have a vote.
  [[nodiscard]] std::optional<Anchor> PassesAround(const Site& landmark,
                                                   std::vector<const Site*> lines) const {
    std::erase_if(lines, [&](const Site* site) { return 2 * site->visits <= landmark.visits; });
    const Site* busiest = MostVisited(Landmark::kBackward);
    std::vector<const Site*> backwards;
    std::ranges::copy_if(lines, std::back_inserter(backwards), [&](const Site* site) {
      return site->landmark == Landmark::kBackward && 2 * site->visits > busiest->visits;
    });
    if (std::optional<Anchor> backward = Elect(AnchorsAt(backwards)); backward && backward->is_sure())
      return backward;
    std::erase_if(lines, [&](const Site* site) {
      return !IsBeside(*site, landmark) && (busiest == nullptr || !IsBeside(*site, *busiest));
    });
    std::vector<Anchor> voters = AnchorsAt(lines);
    const Rounds backward = busiest != nullptr ? AnchorAt(*busiest).rounds : Rounds();
    KeepLinesOfEachPass(voters, backward, busiest != &landmark ? AnchorAt(landmark).rounds : Rounds());
    return Elect(std::move(voters));
  }

  // A checkpoint or a validation every few steps can be the clearest line of all, and so can a line of an
  // inner loop. Where lines differ in their counts, the sights of the two landmarks must decide.
  static void KeepLinesOfEachPass(std::vector<Anchor>& voters, const Rounds& backward,
                                  const Rounds& optimizer) {
    size_t most = 0;
    size_t fewest = SIZE_MAX;
    for (const Anchor& voter : voters) {
      most = std::max(most, voter.is_useful() ? voter.count() : static_cast<size_t>(voter.site->visits));
      fewest = std::min(fewest, voter.count());
    }
    std::erase_if(voters, [&](const Anchor& voter) {
      const Sights passes(voter.rounds, backward);
      const Sights steps(voter.rounds, optimizer);
      const bool may_skip_passes =
          3 * most > 4 * voter.count() && !passes.are_plenty() && !steps.are_plenty();
      const bool may_be_inner = 3 * voter.count() > 4 * fewest && !passes.show_a_call_in_each_round();
      return !voter.is_useful() || may_skip_passes || may_be_inner ||
             passes.show_several_calls_in_a_round() || steps.show_several_calls_in_a_round();
    });
    if (voters.empty()) return;
    // A line that only validation leaves out still runs in many passes in a row.
    const Rounds finest = std::ranges::max_element(voters, {}, &Anchor::count)->rounds;
    std::erase_if(voters, [&](const Anchor& voter) {
      return !Sights(finest, voter.rounds).show_a_call_in_each_round();
    });
  }

  // With gradient accumulation, a step of the optimizer takes several passes.
  [[nodiscard]] Loop LoopOfOptimizer(const Anchor& optimizer, const Anchor& passes) const {
    if (optimizer.is_sure() && optimizer.count() >= passes.count())
      return LoopThrough(optimizer, kToldByOptimizer);
    const Accumulation accumulation(passes.rounds, optimizer.rounds);
    const bool is_seen_enough = optimizer.is_useful() && !accumulation.has_period();
    if (accumulation.mostly_skips_passes() && (optimizer.is_sure() || is_seen_enough))
      return LoopThrough(optimizer, kToldByOptimizer);
    if (!accumulation.has_period() && !accumulation.is_ruled_out()) return LoopOfPasses(passes);
    Loop loop = LoopThrough(passes, kToldByOptimizer);
    if (accumulation.has_period()) loop.steps_us = accumulation.Join(loop.steps_us);
    return loop;
  }

  [[nodiscard]] Loop LoopOfPasses(const Anchor& passes) const {
    return LoopThrough(passes,
                       MostVisited(Landmark::kBackward) != nullptr ? kToldByBackward : kToldByRepeats);
  }

  [[nodiscard]] Loop LoopAround(const Site& landmark, std::vector<const Site*> lines) const {
    const std::optional<Anchor> passes = PassesAround(landmark, std::move(lines));
    const Anchor own = AnchorAt(landmark);
    Loop loop;
    if (landmark.landmark != Landmark::kOptimizerStep) {
      loop = LoopOfPasses(passes ? *passes : own);
    } else if (passes) {
      loop = LoopOfOptimizer(own, *passes);
    } else {
      loop = LoopThrough(own, kToldByOptimizer);
    }
    // One long pause can make a line that comes and goes at random look like a step.
    const auto brief = std::ranges::count_if(loop.steps_us, [&](const auto& step) {
      return static_cast<double>(step.second - step.first) <
             kFewestLooksInAStep * static_cast<double>(look_us_);
    });
    if ((!passes && !(IsClear(landmark) && own.is_useful())) || loop.steps_us.size() < kFewestSteps ||
        2 * brief > std::ssize(loop.steps_us))
      loop.steps_us.clear();
    return loop;
  }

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

  [[nodiscard]] Anchor AnchorAt(const Site& site) const {
    const auto id = static_cast<uint32_t>(&site - sites_.data());
    Anchor anchor{.site = &site, .relations = RelationsTo(id)};
    RoundCounter counter;
    for (size_t place = 0; place < moment_sites_.size(); ++place) {
      if (moment_sites_[place] == kNoSite) continue;
      if (const uint32_t branch = anchor.relations[moment_sites_[place]].branch; branch == id) {
        counter.SeeAnchor(place, LooksAt(place), track_.moments()[place].is_wait());
      } else {
        counter.SeeOther(branch, LooksAt(place));
      }
    }
    anchor.rounds = counter.Count();
    return anchor;
  }

  // A step runs from the top of the loop's body to its bottom, wherever the anchor stands in it.
  [[nodiscard]] Loop LoopThrough(const Anchor& anchor, std::string_view told_by) const {
    const Site& site = *anchor.site;
    const auto& visits = anchor.rounds.visits;
    if (visits.empty()) return {.from_us = site.from_us, .to_us = site.to_us};
    const auto relation_at = [&](size_t place) {
      return moment_sites_[place] == kNoSite ? Relation() : anchor.relations[moment_sites_[place]];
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
    Loop loop{.told_by = std::string(told_by),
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

std::optional<Loop> LoopOfStacks(const Profile& profile, const Thread& thread, bool needs_landmark) {
  return StackLoop(profile, thread).Find(needs_landmark);
}

}  // namespace gpuvet::profile
