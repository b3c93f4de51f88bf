#include "state/job_folder.h"

#include <endian.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <cerrno>
#include <cstdio>

#include "base/files.h"
#include "base/format.h"
#include "state/job_codec.h"

namespace gpuvet {
namespace {

constexpr int kFolderFlags = O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
constexpr size_t kLongestNodeName = 128;

// The form of the attribute is that of linux/posix_acl_xattr.h.
bool AllowToRead(const Fd& folder, uid_t uid) {
  struct Entry {
    uint16_t tag;
    uint16_t rights;
    uint32_t id;
  };
  struct List {
    uint32_t version;
    std::array<Entry, 5> entries;
  };
  constexpr uint16_t kOwner = 0x01, kUser = 0x02, kGroup = 0x04, kAclMask = 0x10, kOthers = 0x20;
  const auto entry = [](uint16_t tag, uint16_t rights, uint32_t id = UINT32_MAX) {
    return Entry{htole16(tag), htole16(rights), htole32(id)};
  };
  const List list{
      htole32(2),
      {entry(kOwner, 7), entry(kUser, 5, uid), entry(kGroup, 0), entry(kAclMask, 5), entry(kOthers, 0)}};
  return fsetxattr(folder.get(), "system.posix_acl_access", &list, sizeof list, 0) == 0;
}

// Where the file system has no ACLs, the user gets the folder itself, and all in it stays ours.
bool LetUserIn(const Fd& folder, uid_t uid) {
  struct stat info {};
  if (fstat(folder.get(), &info) != 0) return false;
  if (info.st_uid == uid || (info.st_mode & S_IRWXG) != 0 || AllowToRead(folder, uid)) return true;
  return fchown(folder.get(), uid, static_cast<gid_t>(-1)) == 0 && fchmod(folder.get(), 0500) == 0;
}

// With that mode, whatever the umask.
Fd OpenInnerFolder(int parent, const std::string& name, std::optional<mode_t> new_mode) {
  Fd folder(openat(parent, name.c_str(), kFolderFlags));
  if (folder || errno != ENOENT || !new_mode) return folder;
  const bool is_new = mkdirat(parent, name.c_str(), *new_mode) == 0;
  if (!is_new && errno != EEXIST) return {};
  folder = Fd(openat(parent, name.c_str(), kFolderFlags));
  if (folder && is_new && *new_mode != S_IRWXU) fchmod(folder.get(), *new_mode);
  return folder;
}

Result<std::vector<std::string>> NamesInFolder(const Fd& folder) {
  return ListFolder(Format("/proc/self/fd/{}", folder.get()));
}

std::vector<int64_t> NumbersInFolder(const Fd& folder) {
  std::vector<int64_t> numbers;
  for (const std::string& name : NamesInFolder(folder).value_or({})) {
    if (const auto number = ParseInt(name); number >= 0 && std::to_string(*number) == name)
      numbers.push_back(*number);
  }
  return numbers;
}

}  // namespace

RecordName RecordName::Of(const JobRecord& record) {
  RecordName name{record.uid, ParseInt(record.job).value_or(0), ParseInt(record.array_job).value_or(0),
                  record.start_unix_ms};
  if (!record.running()) name.end_unix_ms = record.end_unix_ms;
  name.node = record.node.substr(0, kLongestNodeName);
  std::ranges::replace_if(
      name.node, [](char c) { return !IsLetter(c) && !IsDigit(c) && c != '-' && c != '.'; }, '_');
  return name;
}

std::optional<RecordName> RecordName::Parse(int64_t uid, std::string_view file_name) {
  constexpr std::string_view kEnding = ".json";
  if (!file_name.ends_with(kEnding)) return std::nullopt;
  file_name.remove_suffix(kEnding.size());
  const auto job = ParseInt(TakeUntil(file_name, '.'));
  const auto array_job = ParseInt(TakeUntil(file_name, '.'));
  const auto start_ms = ParseInt(TakeUntil(file_name, '.'));
  const std::string_view end = TakeUntil(file_name, '.');
  const auto end_ms = ParseInt(end);
  if (!job || !array_job || !start_ms || (!end_ms && end != JobRecord::kRunning)) return std::nullopt;
  return RecordName{uid, *job, *array_job, *start_ms, end_ms, std::string(file_name)};
}

std::optional<RecordName> RecordName::ParseMark(std::string_view mark) {
  const auto uid = ParseInt(TakeUntil(mark, '-'));
  return uid ? Parse(*uid, mark) : std::nullopt;
}

std::string RecordName::FileName() const {
  return Format("{}.{}.{}.{}.{}.json", job, array_job, start_unix_ms,
                end_unix_ms ? std::to_string(*end_unix_ms) : JobRecord::kRunning, node);
}

std::string RecordName::Path() const { return Format("{}/{}/{}", uid, ThousandOf(job), FileName()); }
std::string RecordName::Mark() const { return Format("{}-{}", uid, FileName()); }

Result<JobFolder> JobFolder::Open(const std::string& parent) {
  JobFolder jobs;
  jobs.path_ = parent + "/jobs";
  jobs.folder_ = Fd(open(jobs.path_.c_str(), kFolderFlags));
  struct stat info {};
  if (!jobs.folder_ || fstat(jobs.folder_.get(), &info) != 0) return SystemError("cannot read", jobs.path_);
  jobs.owner_ = info.st_uid;
  if ((info.st_uid != 0 && info.st_uid != geteuid()) || !jobs.IsOwners(jobs.folder_))
    return Error{Format("{} is not trusted, since another user owns it or can write in it", jobs.path_),
                 EPERM};
  return jobs;
}

Result<JobFolder> JobFolder::OpenToWrite(const std::string& parent) {
  RETURN_IF_ERROR(MakeFolders(parent + "/jobs"));
  return Open(parent);
}

std::string JobFolder::Identity() const {
  struct stat info {};
  fstat(folder_.get(), &info);
  return Format("{} {}", info.st_ino, path_);
}

bool JobFolder::IsOwners(const Fd& file) const {
  struct stat info {};
  return fstat(file.get(), &info) == 0 && info.st_uid == owner_ &&
         (info.st_mode & (S_IWGRP | S_IWOTH)) == 0 && (S_ISREG(info.st_mode) || S_ISDIR(info.st_mode));
}

std::vector<int64_t> JobFolder::Users() const {
  if (geteuid() == owner_) return NumbersInFolder(folder_);
  return {geteuid()};
}

Result<Fd> JobFolder::OpenThousand(int64_t uid, int64_t thousand, bool creates) const {
  const std::string where = Format("{}/{}/{}", path_, uid, thousand);
  const std::string name = std::to_string(thousand);
  const auto mode = [&](mode_t bits) { return creates ? std::optional(bits) : std::nullopt; };
  const Fd user = OpenInnerFolder(folder_.get(), std::to_string(uid), mode(S_IRWXU));
  if (!user || (creates && !LetUserIn(user, static_cast<uid_t>(uid))))
    return SystemError(creates ? "cannot write in" : "cannot read", where);
  Fd folder = OpenInnerFolder(user.get(), name, mode(0755));
  const bool is_in_the_way = folder ? !IsOwners(folder) : errno == ENOTDIR || errno == ELOOP;
  if (is_in_the_way && creates) {
    renameat(user.get(), name.c_str(), user.get(), Format("{}.untrusted-{}", name, UnixTimeMs()).c_str());
    folder = OpenInnerFolder(user.get(), name, mode(0755));
  }
  if (!folder) return SystemError(creates ? "cannot write in" : "cannot read", where);
  if (!IsOwners(folder))
    return Error{Format("{} is not trusted, since a user could have written it", where), EPERM};
  return folder;
}

Result<std::vector<int64_t>> JobFolder::Thousands(int64_t uid) const {
  const Fd user = OpenInnerFolder(folder_.get(), std::to_string(uid), std::nullopt);
  if (user) return NumbersInFolder(user);
  if (errno == ENOENT) return std::vector<int64_t>();
  return SystemError("cannot read", Format("{}/{}", path_, uid));
}

Result<std::vector<RecordName>> JobFolder::List(int64_t uid, int64_t thousand) const {
  std::vector<RecordName> names;
  const Result<Fd> folder = OpenThousand(uid, thousand, false);
  if (!folder && folder.error().system_code == ENOENT) return names;
  const Result<std::vector<std::string>> files = folder ? NamesInFolder(*folder) : folder.error();
  if (!files) return files.error();
  for (const std::string& file : *files) {
    std::optional<RecordName> name = RecordName::Parse(uid, file);
    if (name && RecordName::ThousandOf(name->job) == thousand) names.push_back(std::move(*name));
  }
  return names;
}

std::vector<RecordName> JobFolder::ListAll() const {
  std::vector<RecordName> names;
  for (const int64_t uid : Users()) {
    for (const int64_t thousand : Thousands(uid).value_or({}))
      std::ranges::move(List(uid, thousand).value_or({}), std::back_inserter(names));
  }
  return names;
}

Result<std::string> JobFolder::ReadText(const RecordName& name) const {
  const std::string inner = name.Path();
  const std::string where = Format("{}/{}", path_, inner);
  const Fd file(
      openat(folder_.get(), inner.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  if (!file) return SystemError("cannot read", where);
  if (!IsOwners(file))
    return Error{Format("{} is not trusted, since a user could have written it", where), EPERM};
  return ReadToEnd(file.get(), where, kMiB);
}

Result<JobRun> JobFolder::Read(const RecordName& name) const {
  const Result<std::string> text = ReadText(name);
  if (!text) return text.error();
  Result<JobRun> run = DecodeRun(*text);
  if (run && RecordName::Of(run->record) != name) run = Error{"it is not the record that its name says"};
  if (!run) return run.error().Within(Format("{}/{}", path_, name.Path()));
  return run;
}

int64_t JobFolder::BytesOnDisk(const RecordName& name) const {
  struct stat info {};
  if (fstatat(folder_.get(), name.Path().c_str(), &info, AT_SYMLINK_NOFOLLOW) != 0) return 0;
  return std::max<int64_t>(info.st_size, info.st_blocks * S_BLKSIZE);
}

Status JobFolder::Write(const RecordName& name, std::string_view text) const {
  const Result<Fd> folder = OpenThousand(name.uid, RecordName::ThousandOf(name.job), true);
  if (!folder) return folder.error();
  const std::string where = Format("{}/{}", path_, name.Path());
  // A node's writers take turns, so one name serves, and the next of them replaces what a killed one left.
  const std::string draft = name.node + ".tmp";
  const Fd file(
      openat(folder->get(), draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0644));
  if (!file) return SystemError("cannot write", where);
  fchmod(file.get(), 0644);
  Status status = WriteAll(file.get(), text, where);
  if (status && (fsync(file.get()) != 0 ||
                 renameat(folder->get(), draft.c_str(), folder->get(), name.FileName().c_str()) != 0))
    status = SystemError("cannot write", where);
  if (!status) unlinkat(folder->get(), draft.c_str(), 0);
  return status;
}

Status JobFolder::Remove(const RecordName& name) const {
  const int64_t thousand = RecordName::ThousandOf(name.job);
  const Result<Fd> folder = OpenThousand(name.uid, thousand, false);
  if (!folder) return folder.error().system_code == ENOENT ? Ok() : folder.error();
  if (unlinkat(folder->get(), name.FileName().c_str(), 0) != 0 && errno != ENOENT)
    return SystemError("cannot delete", Format("{}/{}", path_, name.Path()));
  // This fails while it has other records.
  unlinkat(folder_.get(), Format("{}/{}", name.uid, thousand).c_str(), AT_REMOVEDIR);
  return Ok();
}

}  // namespace gpuvet
