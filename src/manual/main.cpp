#include "base/files.h"
#include "base/format.h"
#include "cli/command.h"
#include "cli/output.h"
#include "manual/page.h"

int main(int argc, char** argv) try {
  using namespace gpuvet;
  if (argc != 2) return Fail(kExitUsage, {"usage: gpuvet-manual FOLDER"});
  const manual::Page program = manual::PageOfProgram();
  std::map<std::string, std::string> files = {
      {"commands.md", Markdown(program)},
      {"share/bash-completion/completions/gpuvet", BashCompletion(program)},
      {"share/zsh/site-functions/_gpuvet", ZshCompletion(program)},
      {"share/fish/vendor_completions.d/gpuvet.fish", FishCompletion(program)}};
  for (const auto& [name, text] : ManPages(program)) files["share/man/man1/" + name] = text;
  for (const auto& [name, text] : files) {
    const std::string path = Format("{}/{}", argv[1], name);
    Status written = MakeFolders(path.substr(0, path.rfind('/')));
    if (written) written = WriteFileAtomically(path, text, Audience::kEveryone);
    if (!written) return Fail(kExitUnknown, written.error());
  }
  return kExitOk;
} catch (const std::exception& error) {
  return gpuvet::Fail(gpuvet::kExitUnknown, {error.what()});
}
