#include "features/profile/unwind/late_frames.h"

#include <algorithm>

namespace gpuvet::profile {
namespace {

constexpr size_t kStacksForEachFunction = 8;
constexpr size_t kMostRememberedFrames = 20'000;
constexpr int32_t kHighestScore = 1000;

int64_t LoopsOf(std::span<const PythonFrame> frames) {
  return std::ranges::count(frames, true, &PythonFrame::is_entry);
}

}  // namespace

void LateFrames::Remember(pid_t tid, const PythonStack& stack) {
  if (stack.frames.empty() || stack.lacks_inner_calls) return;
  if (frame_count_ > kMostRememberedFrames) {
    seen_.clear();
    frame_count_ = 0;
  }
  std::vector<PythonStack>& stacks = seen_[{tid, stack.frames[0].code.get()}];
  PythonStack& kept =
      stacks.size() < kStacksForEachFunction ? stacks.emplace_back() : stacks[random_() % stacks.size()];
  frame_count_ += stack.frames.size() - kept.frames.size();
  kept = stack;
}

void LateFrames::Learn(const LoopState& loop, const PythonStack& stack) {
  if (loop.call_site == 0 || stack.frames.empty() || stack.lacks_inner_calls) return;
  const PythonCode& code = *stack.frames[0].code;
  const auto is_right = [&](uint64_t word) { return word > code.bytecode && word <= code.bytecode_end; };
  if (std::ranges::none_of(loop.words, is_right)) return;
  std::vector<int32_t>& scores = scores_[loop.call_site];
  scores.resize(loop.words.size());
  for (size_t i = 0; i < scores.size(); ++i)
    scores[i] = std::clamp(scores[i] + (is_right(loop.words[i]) ? 1 : -1), -kHighestScore, kHighestScore);
}

// All the words that can be trusted most must point into one function.
std::optional<PythonFrame> LateFrames::RunningFrame(const Python& python, const LoopState& loop) const {
  const auto learned = scores_.find(loop.call_site);
  const bool has_scores = learned != scores_.end() && learned->second.size() == loop.words.size();
  const int32_t best = has_scores ? std::ranges::max(learned->second) : 0;
  std::optional<PythonFrame> running;
  for (size_t i = 0; i < loop.words.size(); ++i) {
    // Between calls, the loop has it in a register.
    if (running && loop.call_site == 0 && i == LoopState::kKeptRegisters.size()) break;
    if (has_scores && learned->second[i] < best) continue;
    std::optional<PythonFrame> frame = python.FrameRunning(loop.words[i], loop.words);
    if (frame && running && frame->code != running->code) return std::nullopt;
    if (!running) running = std::move(frame);
  }
  return running;
}

void LateFrames::Correct(pid_t tid, const Python& python, const LoopState& loop, PythonStack& stack) {
  const std::optional<PythonFrame> running = RunningFrame(python, loop);
  // One that is cut lacks its outer calls, and would never fit.
  if (!running || stack.frames.size() == kMostPythonFrames) return;
  const auto fits = [&](std::span<const PythonFrame> frames) {
    return loop.depth == 0 || LoopsOf(frames) == loop.depth;
  };
  std::vector<PythonFrame>& frames = stack.frames;
  if (const auto same = std::ranges::find(frames, running->code, &PythonFrame::code);
      same != frames.end() && fits({same, frames.end()})) {
    stack.collects_garbage = stack.collects_garbage && same == frames.begin();
    stack.lacks_inner_calls = false;
    frames.erase(frames.begin(), same);
  } else {
    const auto seen = seen_.find({tid, running->code.get()});
    if (seen == seen_.end()) return;
    std::vector<const PythonStack*> earlier;
    for (const PythonStack& one : seen->second) {
      if (fits(one.frames)) earlier.push_back(&one);
    }
    if (earlier.empty()) return;
    stack = *earlier[random_() % earlier.size()];
  }
  frames[0].line = running->line;
}

}  // namespace gpuvet::profile
