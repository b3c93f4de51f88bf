#include "features/profile/analysis/rounds.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <set>

namespace gpuvet::profile {
namespace {

// More looks at a line are no better proof that the thread has passed it.
constexpr double kLooksToBeSure = 4;
// Where a visit or a gap gets only one look in some rounds, it gets none in others.
constexpr double kFewestClearLooks = 1.5;
constexpr double kLeastEvidenceOfRound = 0.25;
constexpr double kShareOfPlainGap = 0.5;
// Visits are of one length if they differ by no more than this share. In shorter ones, a look more or less
// makes that difference.
constexpr double kSpreadOfEqualVisits = 0.25;
constexpr double kFewestLooksToCompare = 6;
// Most rounds that are in doubt are right all the same, but one of twice the usual length seldom is.
constexpr double kDoubtsOfMissedGap = 6;

// Of the distances between two steps of an optimizer that has a period, this share is thought to be
// miscounted.
constexpr double kMiscountedShare = 0.05;
constexpr double kLeastOddsOfPeriod = 30;
constexpr size_t kLongestPeriod = 1024;

// With so many, two pairs would share a round if each round had two calls.
constexpr double kFewestPairsOfSights = 8;

size_t RoundsBefore(const Rounds& rounds, const std::pair<size_t, size_t>& visit) {
  return static_cast<size_t>(std::ranges::upper_bound(rounds.visits, visit) - rounds.visits.begin());
}

// The odds against chance, in which a long period is less likely from the start.
double LogOddsOfPeriod(const std::map<size_t, int64_t>& distances, size_t period) {
  const double by_chance = 1 / static_cast<double>(period);
  const double for_it = std::log((1 - kMiscountedShare) / by_chance);
  const double against_it = std::log(kMiscountedShare / (1 - by_chance));
  double log_odds = std::log(by_chance);
  for (const auto& [distance, count] : distances)
    log_odds += static_cast<double>(count) * (distance % period == 0 ? for_it : against_it);
  return log_odds;
}

}  // namespace

bool RoundCounter::Stay::has_brief_gap() const {
  double sum = 0;
  for (const auto& [line, line_looks] : gap_looks) sum += line_looks;
  return sum < kFewestClearLooks;
}

void RoundCounter::SeeAnchor(size_t place, double looks, bool is_wait) {
  if (stays_.empty() || !stays_.back().gap_looks.empty()) stays_.push_back({.first_place = place});
  stays_.back().last_place = place;
  stays_.back().looks += looks;
  if (is_wait) stays_.back().waits.emplace_back(place, looks);
}

void RoundCounter::SeeOther(uint32_t line, double looks) {
  if (!stays_.empty()) stays_.back().gap_looks[line] += looks;
}

// How much each gap has of what gaps usually have. A line that few of them have counts for very little.
std::vector<double> RoundCounter::UsualShareOfEachGap() const {
  struct Line {
    double looks = 0;
    double gaps = 0;

    [[nodiscard]] double weight() const { return looks * gaps; }
  };
  const size_t count = stays_.size() - 1;
  std::map<uint32_t, Line> means;
  for (size_t i = 0; i < count; ++i) {
    for (const auto& [line, looks] : stays_[i].gap_looks) {
      means[line].looks += std::min(looks, kLooksToBeSure) / static_cast<double>(count);
      means[line].gaps += 1 / static_cast<double>(count);
    }
  }
  double whole = 0;
  for (const auto& [line, mean] : means) whole += mean.weight();
  std::vector<double> shares(count);
  for (size_t i = 0; i < count; ++i) {
    for (const auto& [line, looks] : stays_[i].gap_looks)
      shares[i] += std::min(looks, means[line].weight()) / whole;
  }
  return shares;
}

Rounds RoundCounter::Count() const {
  if (stays_.empty()) return {};
  std::optional<Rounds> by_length = CountByLength();
  // Only the lengths can show that a gap was missed.
  if (by_length && MayMissGaps()) return std::move(*by_length);
  Rounds by_gaps = CountByGaps();
  if (by_length && by_length->doubt < by_gaps.doubt) return std::move(*by_length);
  return by_gaps;
}

bool RoundCounter::MayMissGaps() const {
  return 4 * std::count_if(stays_.begin(), stays_.end() - 1, std::mem_fn(&Stay::has_brief_gap)) >
         std::ssize(stays_);
}

// A gap parts two rounds if it has enough of the usual lines, and leaves enough of a visit on both sides. The
// fullest gaps are tried first, so that a stray sample beside a true gap does not take its place.
Rounds RoundCounter::CountByGaps() const {
  const std::vector<double> shares = UsualShareOfEachGap();
  std::vector<double> looks_before = {0};
  std::vector<double> plain_visits = {0};
  for (size_t i = 0; i < stays_.size(); ++i) {
    looks_before.push_back(looks_before.back() + stays_[i].looks);
    plain_visits.back() += stays_[i].looks;
    if (i < shares.size() && shares[i] >= kShareOfPlainGap) plain_visits.push_back(0);
  }
  // Rounds can differ much in length, as with batches of different sizes, so the measure is a short visit.
  std::ranges::sort(plain_visits);
  const double enough_looks = plain_visits[plain_visits.size() / 10];

  std::vector<size_t> gaps(shares.size());
  std::iota(gaps.begin(), gaps.end(), 0);
  std::ranges::stable_sort(gaps, std::greater(), [&](size_t gap) { return shares[gap]; });
  std::set<size_t> starts = {0, stays_.size()};
  int64_t doubts = 0;
  for (const size_t gap : gaps) {
    const auto next = starts.upper_bound(gap);
    const double shorter_looks = std::min(looks_before[gap + 1] - looks_before[*std::prev(next)],
                                          looks_before[*next] - looks_before[gap + 1]);
    const double evidence = shares[gap] * std::min(shorter_looks / enough_looks, 1.0);
    if (evidence >= kLeastEvidenceOfRound) starts.insert(gap + 1);
    // Where some stray samples are recognised, others may not be.
    doubts += evidence < 2 * kLeastEvidenceOfRound ? 1 : 0;
  }

  Rounds rounds;
  starts.erase(0);
  size_t first = 0;
  for (const size_t end : starts) {
    rounds.visits.emplace_back(stays_[first].first_place, stays_[end - 1].last_place);
    const bool has_brief_gap = end < stays_.size() && stays_[end - 1].has_brief_gap();
    doubts += has_brief_gap || looks_before[end] - looks_before[first] < kFewestClearLooks ? 1 : 0;
    first = end;
  }
  rounds.doubt = static_cast<double>(doubts) / static_cast<double>(rounds.visits.size());
  return rounds;
}

// Where each round spends the same time at the anchor, as in a wait for a GPU, any gap after that time ends
// the round. If gaps are brief enough to be missed, a second wait of that length begins a round too.
std::optional<Rounds> RoundCounter::CountByLength() const {
  std::vector<double> lengths;
  for (const Stay& stay : stays_) lengths.push_back(stay.looks);
  std::ranges::sort(lengths);
  const double usual = lengths[(lengths.size() - 1) / 2];
  const auto is_usual = [&](double looks) { return std::abs(looks - usual) <= kSpreadOfEqualVisits * usual; };
  if (usual < kFewestLooksToCompare || 2 * std::ranges::count_if(lengths, is_usual) < std::ssize(lengths))
    return std::nullopt;

  const bool may_miss_gaps = MayMissGaps();
  Rounds rounds;
  lengths.clear();
  double doubts = 0;
  for (const Stay& stay : stays_) {
    if (lengths.empty() || lengths.back() >= (1 - kSpreadOfEqualVisits) * usual) {
      rounds.visits.emplace_back(stay.first_place, 0);
      lengths.push_back(0);
    } else {
      ++doubts;
    }
    lengths.back() += stay.looks;
    for (size_t i = 1; may_miss_gaps && i < stay.waits.size(); ++i) {
      const auto [place, looks] = stay.waits[i - 1];
      if (!is_usual(looks) || !is_usual(stay.waits[i].second)) continue;
      rounds.visits.back().second = place;
      rounds.visits.emplace_back(place + 1, 0);
      lengths.push_back(std::exchange(lengths.back(), looks) - looks);
    }
    rounds.visits.back().second = stay.last_place;
  }
  for (const double looks : lengths) {
    if (is_usual(looks)) continue;
    doubts += may_miss_gaps && looks > (2 - kSpreadOfEqualVisits) * usual ? kDoubtsOfMissedGap : 1;
  }
  rounds.doubt = doubts / static_cast<double>(lengths.size());
  return rounds;
}

Sights::Sights(const Rounds& line, const Rounds& call) {
  if (call.visits.empty() || line.visits.empty()) return;
  std::optional<size_t> last;
  for (const auto& visit : call.visits) {
    const size_t round = RoundsBefore(line, visit);
    in_same_round_ += last == round ? 1 : 0;
    in_next_round_ += last && *last + 1 == round ? 1 : 0;
    last = round;
  }
  const auto sights = static_cast<double>(call.visits.size());
  expected_in_next_round_ = (sights - 1) * std::min(sights / static_cast<double>(line.visits.size()), 1.0);
}

// With two calls in a round, a quarter as many sights would share a round as are expected in the next. Half
// of that is allowed for stray samples.
bool Sights::show_several_calls_in_a_round() const { return 8 * in_same_round_ > expected_in_next_round_; }

bool Sights::are_plenty() const { return expected_in_next_round_ >= kFewestPairsOfSights; }

bool Sights::show_a_call_in_each_round() const { return 3 * in_next_round_ >= expected_in_next_round_; }

Accumulation::Accumulation(const Rounds& passes, const Rounds& optimizer) {
  std::map<size_t, int64_t> counts;
  for (const auto& visit : optimizer.visits) {
    const size_t before = RoundsBefore(passes, visit);
    if (!passes_before_.empty()) {
      if (before == passes_before_.back()) continue;
      ++counts[distances_.emplace_back(before - passes_before_.back())];
    }
    passes_before_.push_back(before);
  }
  double best_log_odds = std::log(kLeastOddsOfPeriod);
  for (size_t period = 2; period <= kLongestPeriod; ++period) {
    const double log_odds = LogOddsOfPeriod(counts, period);
    if (log_odds <= best_log_odds) continue;
    best_log_odds = log_odds;
    period_ = period;
  }
}

bool Accumulation::mostly_skips_passes() const {
  return 2 * std::ranges::count(distances_, 1) < std::ssize(distances_);
}

bool Accumulation::is_ruled_out() const {
  if (distances_.empty()) return false;
  const auto sights = static_cast<double>(distances_.size());
  const double seen_share = sights / static_cast<double>(passes_before_.back() - passes_before_.front());
  return 3 * static_cast<double>(std::ranges::count(distances_, 1)) >= seen_share * sights;
}

std::vector<std::pair<int64_t, int64_t>> Accumulation::Join(
    const std::vector<std::pair<int64_t, int64_t>>& passes_us) const {
  // A sight that is out of step with both of its neighbours is a stray one.
  const auto is_in_step = [&](size_t i) { return i < distances_.size() && distances_[i] % period_ == 0; };
  std::vector<size_t> ends;
  for (size_t i = 0; i < passes_before_.size(); ++i) {
    if (is_in_step(i) || (i > 0 && is_in_step(i - 1))) ends.push_back(passes_before_[i]);
  }
  ends.push_back(passes_us.size());
  std::vector<std::pair<int64_t, int64_t>> steps_us;
  size_t first = 0;
  for (const size_t end : ends) {
    const size_t passes = end - first;
    const size_t steps = (passes + (period_ - 1) / 2) / period_;
    for (size_t i = 0; i < steps; ++i) {
      steps_us.emplace_back(passes_us[first + passes * i / steps].first,
                            passes_us[first + passes * (i + 1) / steps - 1].second);
    }
    if (steps > 0) first = end;
  }
  return steps_us;
}

}  // namespace gpuvet::profile
