#include "base/format.h"
#include "base/text.h"
#include "manual/page.h"

// Each script finds the page by the words that name commands, and then offers its flags, its commands, or
// files.
namespace gpuvet::manual {
namespace {

// All three shells read this form.
std::string Quoted(std::string_view text) { return "'" + ReplaceAll(std::string(text), "'", "'\\''") + "'"; }

std::string QuotedPaths(const Page& program, std::string_view separator) {
  std::vector<std::string> paths;
  for (const Page* page : Flatten(program)) paths.push_back(Quoted(page->path));
  return Join(paths, separator);
}

// The branches of a `case` that set the arrays `flags` and `parts`.
std::string Branches(const Page& program, bool with_help) {
  std::string text;
  for (const Page* page : Flatten(program)) {
    const auto word = [&](const std::string& name, const std::string& help) {
      return with_help ? Quoted(Format("{}:{}", name, help)) : name;
    };
    std::vector<std::string> flags;
    std::vector<std::string> parts;
    for (const Entry& entry : page->Flags()) {
      for (const std::string& name : entry.names) flags.push_back(word(name, entry.help));
    }
    for (const Page& part : page->parts) parts.push_back(word(part.word(), part.summary));
    text +=
        Format("    {}) flags=({}) parts=({}) ;;\n", Quoted(page->path), Join(flags, " "), Join(parts, " "));
  }
  return text;
}

}  // namespace

std::string BashCompletion(const Page& program) {
  return Format(R"sh(_gpuvet() {{
  local page=gpuvet word flags parts current=${{COMP_WORDS[COMP_CWORD]}}
  for word in "${{COMP_WORDS[@]:1:COMP_CWORD-1}}"; do
    case "$page $word" in
      *' --') return ;;
      {}) page="$page $word" ;;
    esac
  done
  case $page in
{}  esac
  [[ $current == -* ]] && parts=("${{flags[@]}}")
  mapfile -t COMPREPLY < <(compgen -W "${{parts[*]}}" -- "$current")
}}
complete -o default -F _gpuvet gpuvet
)sh",
                QuotedPaths(program, " | "), Branches(program, false));
}

std::string ZshCompletion(const Page& program) {
  return Format(R"sh(#compdef gpuvet
local page=gpuvet word
local -a flags parts
for word in $words[2,CURRENT-1]; do
  case "$page $word" in
    *' --') _files; return ;;
    {}) page="$page $word" ;;
  esac
done
case $page in
{}esac
if [[ $PREFIX == -* ]]; then
  _describe option flags
elif (( $#parts )); then
  _describe command parts
else
  _files
fi
)sh",
                QuotedPaths(program, " | "), Branches(program, true));
}

std::string FishCompletion(const Page& program) {
  std::string text = Format(R"sh(function __gpuvet_page_is
    set -l page gpuvet
    for word in (commandline -opc)[2..-1]
        test "$word" = --; and return 1
        contains -- "$page $word" {}; and set page "$page $word"
    end
    test "$page" = "$argv"
end
)sh",
                            QuotedPaths(program, " "));
  for (const Page* page : Flatten(program)) {
    const std::string start = Format("complete -c gpuvet -n '__gpuvet_page_is {}'", page->path);
    for (const Page& part : page->parts)
      text += Format("{} -f -a {} -d {}\n", start, part.word(), Quoted(part.summary));
    for (const Entry& entry : page->Flags()) {
      text += start + (entry.value_name.empty() ? "" : " -r");
      for (const std::string& name : entry.names)
        text += name.starts_with("--") ? " -l " + name.substr(2) : " -s " + name.substr(1);
      text += Format(" -d {}\n", Quoted(entry.help));
    }
  }
  return text;
}

}  // namespace gpuvet::manual
