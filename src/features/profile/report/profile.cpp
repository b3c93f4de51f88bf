#include "features/profile/report/profile.h"

#include <algorithm>
#include <cmath>

#include "base/format.h"
#include "base/text.h"
#include "features/profile/record_kinds.h"

namespace gpuvet::profile {
namespace {

bool IsPlumbing(const Function& function) {
  const std::string_view name = function.name;
  if (function.is_python)
    return name.ends_with("_call_impl") && function.home.ends_with("nn/modules/module.py");
  if (!function.HomeName().starts_with("libtorch") && !function.HomeName().starts_with("libc10"))
    return false;
  constexpr auto kParts = Names(
      "c10::impl::", "c10::Dispatcher", "c10::KernelFunction", "c10::BoxedKernel", "c10::function_ref<",
      "::redispatch(",
      "torch::autograd::VariableType::", "torch::ADInplaceOrView::", "torch::autograd::THPVariable_",
      "namespace)::wrapper_", "pybind11::", "std::_Function_handler<", "for_each(c10::", "Engine::execute",
      "Engine::thread_main", "Engine::evaluate_function", "torch::autograd::Node::operator()",
      "_apply_functional(", "torch::dispatch_", "TypeError_to_NotImplemented_", "THPEngine_run_backward");
  // The function's own name counts, and not the types of its arguments.
  const std::string_view start = name.substr(0, 80);
  return std::ranges::any_of(kParts, [&](std::string_view part) {
    const size_t at = start.find(part);
    return at != std::string_view::npos && !Contains(ReplaceAll(start.substr(0, at), "(anonymous", ""), "(");
  });
}

}  // namespace

std::string Function::Label() const { return is_python ? Format("{} ({})", name, HomeName()) : name; }

bool IsSystem(const Function& function) {
  for (const char* start : {"libc.so", "libc-2.", "libpthread", "ld-", "[vdso]"}) {
    if (!function.is_python && function.HomeName().starts_with(start)) return true;
  }
  return function.home.empty() || function.name == "_start";
}

std::string OperatorOf(std::string_view name) {
  if (!Consume(name, "at::_ops::")) return {};
  const std::string_view own = TakeUntil(name, ':');
  return name.starts_with(":call(") ? Format("aten::{}", own) : "";
}

const Lead* Run::LeadOf(int64_t pid) const {
  const auto lead = std::ranges::find(leads, pid, [&](const Lead& one) { return threads[one.thread].pid; });
  return lead == leads.end() ? nullptr : &*lead;
}

bool Run::CountRange(const Range& range, bool is_finished) {
  if (!range.length_us) return mark_counts[range.name]++ == 0;
  RangeTotal& sum = range_totals[range.name];
  sum = {sum.count + 1, std::min(sum.total_us + *range.length_us, kLongestRunUs),
         std::max(sum.longest_us, *range.length_us), sum.unfinished + (is_finished ? 0 : 1)};
  return sum.count == 1;
}

void Cost::Add(const Cost& other) {
  samples += other.samples;
  cpu_us += other.cpu_us;
  wait_us += other.wait_us;
  if (other.longest_wait_us <= longest_wait_us) return;
  longest_wait_us = other.longest_wait_us;
  longest_wait_at_us = other.longest_wait_at_us;
}

int64_t Run::CpuUs() const {
  const std::optional<int64_t> counted = Number(fact::kCpuTime);
  // The kernel leaves out children that the job did not wait for.
  return std::max(counted >= 0 && counted < kLongestRunUs ? *counted : 0, total.cpu_us);
}

std::string Run::Label() const {
  const std::optional<int64_t> rank = Number(fact::kRank);
  return rank ? Format("rank {}", *rank) : path;
}

uint32_t Profile::AddFrame(const Function& function, const std::string& file, int64_t line) {
  const auto [known, is_new] = function_ids_.try_emplace(function, functions.size());
  if (is_new) {
    traits.push_back(TraitsOf(function.name, function.home, function.is_python));
    traits.back().is_plumbing = IsPlumbing(function);
    functions.push_back(function);
  }
  const auto [frame, is_new_frame] = frame_ids_.try_emplace({known->second, file, line}, frames.size());
  if (is_new_frame) frames.push_back(frame->first);
  // Each stands in a list and in a map.
  if (is_new) bytes_held += 2 * (sizeof function + function.name.size() + function.home.size());
  if (is_new_frame) bytes_held += 2 * (kBytesPerEntry + file.size());
  return frame->second;
}

uint32_t Profile::AddNode(uint32_t parent, uint32_t frame) {
  const auto [known, is_new] = node_ids_.try_emplace(uint64_t{parent} << 32 | frame, nodes.size());
  if (!is_new) return known->second;
  nodes.push_back({parent, frame});
  stacks.push_back(TraitsOfCall(stacks[parent], traits[frames[frame].function], known->second));
  bytes_held += kBytesPerEntry;
  return known->second;
}

std::vector<uint32_t> Profile::PathTo(uint32_t node) const {
  std::vector<uint32_t> path;
  for (; node != 0; node = nodes[node].parent) path.push_back(node);
  std::reverse(path.begin(), path.end());
  return path;
}

uint32_t Profile::OwnNodeOf(uint32_t node) const {
  if (stacks[node].own_node != 0) return stacks[node].own_node;
  while (node != 0 && IsSystem(FunctionOf(node))) node = nodes[node].parent;
  uint32_t python = node;
  while (python != 0 && !FunctionOf(python).is_python) python = nodes[python].parent;
  return python != 0 ? python : node;
}

std::string Profile::PlaceOf(uint32_t node) const {
  const uint32_t own = OwnNodeOf(node);
  if (own == 0) return FunctionOf(node).name;
  uint32_t call = node;
  for (uint32_t outer = node; IsSystem(FunctionOf(outer)); outer = nodes[outer].parent) call = outer;
  const Frame& frame = frames[nodes[own].frame];
  const std::string line = frame.line == 0 ? "" : Format(" ({}:{})", BaseName(frame.file), frame.line);
  const std::string place = FunctionOf(own).name + line;
  if (const Activity activity = stacks[node].activity;
      activity != Activity::kOwnWork && activity != Activity::kIo)
    return Format("{} in {}", NameOf(activity), place);
  return call == own ? place : Format("{} in {}", FunctionOf(call).name, place);
}

std::vector<Cost> Profile::Costs() const {
  std::vector<Cost> costs(nodes.size());
  for (const Run& run : runs) {
    for (const Thread& thread : run.threads) {
      for (const auto& [node, cost] : thread.costs) costs[node].Add(cost);
    }
  }
  return costs;
}

std::string FormatTime(int64_t time_us) {
  const double time_ms = static_cast<double>(time_us) / 1000;
  if (std::abs(time_ms) < 1) return time_us == 0 ? "0" : Format("{:.3f} ms", time_ms);
  if (std::abs(time_ms) < 999.5) return Format("{:.{}f} ms", time_ms, std::abs(time_ms) < 99.95 ? 1 : 0);
  return Format("{:.{}f} s", time_ms / 1000, std::abs(time_ms) < 100'000 ? 2 : 0);
}

std::string FormatShortTime(double time_ns) {
  return time_ns >= 999'500 ? FormatTime(std::llround(time_ns / 1000))
                            : Format("{:.{}f} us", time_ns / 1000, time_ns < 99'950 ? 1 : 0);
}

}  // namespace gpuvet::profile
