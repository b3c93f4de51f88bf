#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

namespace gpuvet::profile {

// The rounds of a loop, told by one of its lines, the anchor.
struct Rounds {
  std::vector<std::pair<size_t, size_t>> visits;  // the first and last places at the anchor in each round
  double doubt = 0;  // the share of them that could easily have come out otherwise
};

// Counts rounds from samples that miss brief lines, and that now and then show a wrong line: a Python stack
// that was read late has the callers of another moment. Lengths are in looks, which are periods between
// samples.
class RoundCounter {
 public:
  void SeeAnchor(size_t place, double looks, bool is_wait);
  void SeeOther(uint32_t line, double looks);
  [[nodiscard]] Rounds Count() const;

 private:
  // An unbroken stay at the anchor, and the gap that follows it.
  struct Stay {
    size_t first_place = 0;
    size_t last_place = 0;
    double looks = 0;
    std::vector<std::pair<size_t, double>> waits;  // the place and looks of each
    std::map<uint32_t, double> gap_looks;          // by line

    [[nodiscard]] bool has_brief_gap() const;
  };

  [[nodiscard]] std::vector<double> UsualShareOfEachGap() const;
  [[nodiscard]] Rounds CountByGaps() const;
  [[nodiscard]] std::optional<Rounds> CountByLength() const;
  [[nodiscard]] bool MayMissGaps() const;

  std::vector<Stay> stays_;
};

// How the sights of a call, such as the backward pass, lie among the rounds of a line. Samples may have seen
// only a few of its calls.
class Sights {
 public:
  Sights(const Rounds& line, const Rounds& call);

  // It was seen twice in too many rounds: the line is left out of some passes, as a checkpoint is.
  [[nodiscard]] bool show_several_calls_in_a_round() const;
  // They are so many that several calls in a round would have shown.
  [[nodiscard]] bool are_plenty() const;
  // It was seen in two rounds in a row about as often as if it ran in each.
  [[nodiscard]] bool show_a_call_in_each_round() const;

 private:
  double in_same_round_ = 0;
  double in_next_round_ = 0;
  double expected_in_next_round_ = 0;  // if it runs once in each
};

// How the steps of an optimizer, of which samples may have seen only a few, lie among the passes.
class Accumulation {
 public:
  Accumulation(const Rounds& passes, const Rounds& optimizer);

  // Whether the optimizer was seen at multiples of one number of passes, far more often than by chance.
  [[nodiscard]] bool has_period() const { return period_ > 1; }
  [[nodiscard]] bool mostly_skips_passes() const;
  // Whether it was seen after two passes in a row about as often as if it ran after each.
  [[nodiscard]] bool is_ruled_out() const;
  // From the times of the passes to those of the steps. It needs a period.
  [[nodiscard]] std::vector<std::pair<int64_t, int64_t>> Join(
      const std::vector<std::pair<int64_t, int64_t>>& passes_us) const;

 private:
  std::vector<size_t> passes_before_;  // each sight of the optimizer
  std::vector<size_t> distances_;      // between them
  size_t period_ = 1;
};

}  // namespace gpuvet::profile
