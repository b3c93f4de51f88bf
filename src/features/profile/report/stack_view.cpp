#include "features/profile/report/stack_view.h"

#include <algorithm>

#include "base/format.h"

namespace gpuvet::profile {
namespace {

class StackViewer {
 public:
  explicit StackViewer(Profile& profile) : profile_(profile) {}

  uint32_t Show(uint32_t node) {
    std::vector<uint32_t> unseen;
    for (; node != 0 && !shown_.contains(node); node = profile_.nodes[node].parent) unseen.push_back(node);
    Shown shown = node == 0 ? Shown() : shown_[node];
    for (; !unseen.empty(); unseen.pop_back()) shown = shown_[unseen.back()] = Extend(shown, unseen.back());
    return shown.node != 0 ? shown.node : Named(0, "[native code]");
  }

 private:
  struct Shown {
    uint32_t node = 0;
    bool in_import = false;
  };

  uint32_t Named(uint32_t parent, const std::string& name, const std::string& home = "") {
    return profile_.AddNode(parent, profile_.AddFrame({name, home}, "", 0));
  }

  Shown Extend(Shown caller, uint32_t node) {
    const uint32_t frame = profile_.nodes[node].frame;
    const Function& function = profile_.FunctionOf(node);
    const FunctionTraits traits = profile_.traits[profile_.frames[frame].function];
    if (traits.landmark == Landmark::kWorkerRoot) return {Named(0, kWorkerFrame)};
    if (traits.activity == Activity::kImports)
      return {caller.in_import ? caller.node : Named(caller.node, kImportsFrame), true};
    // The user's own modules are shown, since they can be mended.
    if (caller.in_import && (traits.owner != Owner::kUser || !function.is_python)) return caller;
    const bool is_marker = traits.activity == Activity::kGil || traits.activity == Activity::kGc;
    if (profile_.selection.view == StackView::kPython && !function.is_python && !is_marker) return caller;
    if (const std::string name = OperatorOf(function.name); !name.empty())
      return {Named(caller.node, name, std::string(function.home))};
    if (traits.is_plumbing && caller.node != 0) return caller;
    return {profile_.AddNode(caller.node, frame)};
  }

  Profile& profile_;
  std::unordered_map<uint32_t, Shown> shown_;
};

}  // namespace

void ApplyStackView(Profile& profile, Run& run) {
  if (profile.selection.view == StackView::kRaw) return;
  StackViewer viewer(profile);
  const auto show = [&](uint32_t node) { return node == 0 ? 0 : viewer.Show(node); };
  for (Thread& thread : run.threads) {
    for (const auto& [node, cost] : std::exchange(thread.costs, {})) thread.costs[show(node)].Add(cost);
    if (!run.has_timeline) continue;
    for (Span& span : thread.spans) span.node = show(span.node);
  }
}

}  // namespace gpuvet::profile
