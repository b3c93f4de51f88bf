#include "model/redaction.h"

#include <re2/re2.h>

#include <algorithm>
#include <functional>
#include <map>

#include "base/format.h"
#include "base/text.h"

namespace gpuvet {
namespace {

using TextVisitor = std::function<void(std::string_view key, std::string& text)>;

// Calls a function with each text of a described struct, so that a new member is covered without a change
// here.
struct EachText {
  const TextVisitor& visit;

  template <class T>
  void operator()(std::string_view /*key*/, T& value) {
    if constexpr (requires { T::Describe(value, *this); }) T::Describe(value, *this);
  }
  void operator()(std::string_view key, std::string& text) { visit(key, text); }
  void operator()(std::string_view key, TextMap& map) {
    for (auto& [name, text] : map) visit(key == "modules" ? "version" : name, text);
  }
  template <class T>
  void operator()(std::string_view key, std::vector<T>& values) {
    for (T& value : values) (*this)(key, value);
  }
  template <class T>
  void operator()(std::string_view key, std::optional<T>& value) {
    if (value) (*this)(key, *value);
  }
  template <class T>
  void operator()(std::string_view key, Section<T>& section) {
    if (section) return (*this)(key, *section);
    Missing missing = section.missing();
    visit("detail", missing.detail);
    section = missing;
  }
  void operator()(std::string_view /*key*/, Readings& readings) {
    for (size_t i = 0; i < kFields.size(); ++i) {
      if (std::optional<std::string> text = readings.values[i].text()) {
        visit(kFields[i].key, *text);
        readings.values[i] = Reading::Text(*text);
      }
    }
  }
};

// Checks compare these with fixed words, and a version can look like an address. None names anyone.
bool IsStructural(std::string_view key) {
  constexpr auto kKeys = Names("id", "variant", "kernel_driver", "driver", "type", "state", "physical_state",
                               "call", "field", "class", "container", "link_layer", "brand", "profile",
                               "cpu.flags", "cpu.model", "machine.vendor", "machine.model", "bios.vendor");
  return key.ends_with("version") || key.ends_with("release") || key.starts_with("fabric") ||
         std::ranges::count(kKeys, key) > 0;
}

bool IsIdentity(std::string_view key) { return key == "hostname" || key == "user" || key == "by"; }

// A user or host of such a name gives nothing away where the word means something else.
bool IsCommonWord(std::string_view word) {
  constexpr auto kWords = Names("nvidia", "gpu", "cuda", "dev", "sys", "proc", "usr", "lib", "bin", "etc",
                                "var", "tmp", "opt", "home", "data", "node", "host", "user", "bus", "pci",
                                "nfs", "slurm", "local", "server", "kernel");
  return word.size() < 2 || std::ranges::count(kWords, word) > 0;
}

bool IsWordCharacter(char c) { return IsLetter(c) || IsDigit(c); }

struct Shape {
  const char* kind;
  RE2 pattern;  // its group is what gets replaced
};

// What names itself by its form or its place.
const std::array<Shape, 17>& Shapes() {
  static const std::array<Shape, 17> kShapes = {{
      {"uuid", {R"((?i)([0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}))"}},
      {"uuid", {R"((?i)(?:UUID|machine_id)=([0-9a-f][0-9a-f:-]{7,}))"}},
      {"serial", {R"((?i)serial(?: number| no\.?)?(?: is|:|=) *([0-9A-Z][0-9A-Z-]{4,}))"}},
      {"address", {R"((?i)(?:^|[^0-9a-z:])((?:[0-9a-f]{2}[:-]){5,19}[0-9a-f]{2})\b)"}},
      {"address", {R"((?i)\b((?:[0-9a-f]{1,4}:){7}[0-9a-f]{1,4}|(?:[0-9a-f]{4}:){3}[0-9a-f]{4})\b)"}},
      {"address", {R"((?i)\b([0-9a-f]{4}(?::[0-9a-f]{1,4})*::(?:[0-9a-f]{1,4}:)*[0-9a-f]{1,4})\b)"}},
      {"address", {R"((?i)guid\W{1,3}(?:0x)?([0-9a-f]{16})\b)"}},
      {"address",
       {R"((?:^|[^0-9.])((?:(?:25[0-5]|2[0-4]\d|1?\d?\d)\.){3}(?:25[0-5]|2[0-4]\d|1?\d?\d))(?:$|[^0-9.]|\.(?:$|\D)))"}},
      {"host", {R"((?:^|[ =@,:])(\d*[A-Za-z][\w.-]*)(?::\d+)?:/(?:$|[^/]))"}},
      {"host", {R"((?:^|,)([A-Za-z][\w.-]*)(?::\d+)?,(?:[\w.:-]+,){0,64}[\w.:-]+:/)"}},
      {"domain", {R"((?i)\b(?:domain|workgroup)=([\w.-]+))"}},
      {"user", {R"(([\w.-]+)/\.(?:nv|local|conda|cache)\b)"}},
      {"host", {R"((?i)(?:^//|://|nfs: server |hostname=|host=)(\d*[A-Za-z][\w.-]*))"}},
      {"user", {R"((?:/home\d*/|/users/|\buser(?:name)?=)([A-Za-z_][\w.-]*))"}},
      {"user", {R"(^([A-Za-z_][\w.-]*)@[A-Za-z0-9])"}},
      {"host", {R"(^[A-Za-z_][\w.-]*@([A-Za-z][\w.-]*))"}},
      {"uid", {R"((?i)\b(?:uid|user_id|group_id|gid)[:=] ?([1-9]\d{3,}))"}},
  }};
  return kShapes;
}

class Redactor {
 public:
  void Learn(std::string_view key, const std::string& text) {
    if (key == "hostname") LearnHost(text);
    if (key == "user" || key == "by") {
      for (const std::string_view word : Words(text)) Add("user", word);
    }
    if (key.ends_with("serial")) Add("serial", text);
    if (key == "boot_id") Add("uuid", text);
    if (IsStructural(key)) return;
    for (const Shape& shape : Shapes()) {
      re2::StringPiece found;
      // The next may begin with the mark that ended this one.
      for (re2::StringPiece rest(text); RE2::PartialMatch(rest, shape.pattern, &found);
           rest.remove_prefix(static_cast<size_t>(found.end() - rest.begin()))) {
        const std::string_view name(found.data(), found.size());
        std::string_view(shape.kind) == "host" ? LearnHost(name) : Add(shape.kind, name);
      }
    }
    if (key == "uuid" && !Contains(text, "-")) Add("uuid", text);
  }

  void Apply(std::string_view key, std::string& text) const {
    if (IsStructural(key)) return;
    const std::string lower = Lower(text);
    std::string result;
    for (size_t at = 0; at < text.size();) {
      const StandIn* found =
          LongestAt(lower, at, IsIdentity(key) || std::string_view(text).substr(0, at).ends_with("/home/"));
      if (found == nullptr) {
        result += text[at++];
        continue;
      }
      result += found->second;
      at += found->first.size();
      if (found->first.size() == kLongestName) at = text.find_first_of(" \t\n", at);
    }
    text = std::move(result);
  }

 private:
  // Replacements, by their originals in lower case.
  using StandIns = std::map<std::string, std::string, std::less<>>;
  using StandIn = StandIns::value_type;

  // A longer one is known by its start, and is replaced up to the next space.
  static constexpr size_t kLongestName = 256;

  [[nodiscard]] const StandIn* LongestAt(std::string_view lower, size_t at, bool means_someone) const {
    const bool starts_word = at == 0 || !IsWordCharacter(lower[at - 1]);
    if (!starts_word && lower[at - 1] != 'x') return nullptr;
    const StandIn* longest = nullptr;
    for (size_t end = at + 1; end <= lower.size(); ++end) {
      const std::string_view name = lower.substr(at, end - at);
      const auto next = stand_ins_.lower_bound(name);
      if (next == stand_ins_.end() || !next->first.starts_with(name)) break;
      const bool ends_word =
          end == lower.size() || !IsWordCharacter(lower[end]) || name.size() == kLongestName;
      if (next->first == name && ends_word && (starts_word || IsDigit(name[0]) || name.size() >= 16) &&
          (means_someone || !IsCommonWord(name)))
        longest = &*next;
    }
    return longest;
  }

  void LearnHost(std::string_view host) {
    const size_t dot = host.find('.');
    Add("host", host.substr(0, dot));
    if (dot != std::string_view::npos) Add("domain", host.substr(dot + 1));
  }

  void Add(std::string_view kind, std::string_view name) {
    constexpr auto kNobodys = Names("", "0", "root", "localhost", "none", "n/a", "127.0.0.1", "0.0.0.0");
    const std::string original = Lower(name.substr(0, kLongestName));
    if (std::ranges::count(kNobodys, original) > 0 || stand_ins_.contains(original)) return;
    const int number = ++counts_[std::string(kind)];
    stand_ins_[original] =
        kind == "uuid" ? Format("00000000-0000-0000-0000-{:012}", number) : Format("{}-{}", kind, number);
  }

  StandIns stand_ins_;
  std::map<std::string, int> counts_;
};

}  // namespace

void Redact(Snapshot& snapshot, const std::string& own_user) {
  Redactor redactor;
  redactor.Learn("user", own_user);
  const auto visit_all = [&](const TextVisitor& visitor) {
    EachText each{visitor};
    Snapshot::Describe(snapshot, each);
  };
  visit_all([&](std::string_view key, std::string& text) { redactor.Learn(key, text); });
  visit_all([&](std::string_view key, std::string& text) { redactor.Apply(key, text); });
}

}  // namespace gpuvet
