#include <lzma.h>
#include <zlib.h>
#include <zstd.h>

#include <optional>
#include <span>
#include <vector>

#include "base/byte_stream.h"
#include "base/files.h"
#include "base/format.h"

namespace gpuvet {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kGzipMagic = "\x1F\x8B\x08";
constexpr std::string_view kZstdMagic = "\x28\xB5\x2F\xFD";
constexpr std::string_view kZstdSkippableMagic = "\x50\x2A\x4D\x18";  // with which pzstd begins
constexpr std::string_view kXzMagic = "\xFD\x37\x7A\x58\x5A\x00"sv;
constexpr size_t kLargestWindow = 128 * kMiB;

class Unpacker : public ByteStream {
 public:
  Unpacker(StreamPtr packed, std::string_view format) : packed_(std::move(packed)), format_(format) {}

  Result<size_t> Read(char* buffer, size_t size) final {
    std::span<char> room(buffer, size);
    while (room.size() == size && !damage_) {
      if (input_.empty() && !at_end_) {
        Result<size_t> got = packed_->Read(storage_.data(), storage_.size());
        if (!got) return got;
        input_ = {storage_.data(), *got};
        at_end_ = *got == 0;
      }
      // Tapes and tar pad a finished stream with zeros.
      while (between_frames_ && input_.starts_with('\0')) input_.remove_prefix(1);
      if (between_frames_ && input_.empty()) {
        if (at_end_) return 0;
        continue;
      }
      const Result<bool> frame_ended = Step(input_, room);
      between_frames_ = frame_ended.value_or(false);
      if (!frame_ended) {
        damage_ = Error{Format("its {} data is damaged: {}", format_, frame_ended.error().message)};
      } else if (at_end_ && !between_frames_ && room.size() == size) {
        damage_ = Error{Format("its {} data is cut off", format_)};
      }
    }
    if (room.size() == size) return *damage_;
    return size - room.size();
  }

 private:
  // Advances both. Returns whether a frame has ended; another may follow.
  virtual Result<bool> Step(std::string_view& input, std::span<char>& room) = 0;

  StreamPtr packed_;
  std::string_view format_;
  std::vector<char> storage_ = std::vector<char>(size_t{128} * 1024);
  std::string_view input_;
  bool at_end_ = false;
  bool between_frames_ = false;
  std::optional<Error> damage_;
};

class GzipUnpacker : public Unpacker {
 public:
  explicit GzipUnpacker(StreamPtr packed) : Unpacker(std::move(packed), "gzip") {
    constexpr int kExpectGzipHeader = 16;
    inflateInit2(&state_, MAX_WBITS + kExpectGzipHeader);
  }
  ~GzipUnpacker() override { inflateEnd(&state_); }

 private:
  Result<bool> Step(std::string_view& input, std::span<char>& room) override {
    const auto offered = static_cast<uInt>(std::min(room.size(), 1024 * kMiB));
    state_.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(input.data()));
    state_.avail_in = static_cast<uInt>(input.size());
    state_.next_out = reinterpret_cast<Bytef*>(room.data());
    state_.avail_out = offered;
    const int code = inflate(&state_, Z_NO_FLUSH);
    input.remove_prefix(input.size() - state_.avail_in);
    room = room.subspan(offered - state_.avail_out);
    if (code == Z_STREAM_END) return inflateReset(&state_) == Z_OK;
    if (code == Z_OK || code == Z_BUF_ERROR) return false;
    return Error{state_.msg != nullptr ? state_.msg : zError(code)};
  }

  z_stream state_{};
};

class ZstdUnpacker : public Unpacker {
 public:
  explicit ZstdUnpacker(StreamPtr packed) : Unpacker(std::move(packed), "zstd") {}
  ~ZstdUnpacker() override { ZSTD_freeDStream(state_); }

 private:
  Result<bool> Step(std::string_view& input, std::span<char>& room) override {
    ZSTD_inBuffer in{input.data(), input.size(), 0};
    ZSTD_outBuffer out{room.data(), room.size(), 0};
    const size_t code = ZSTD_decompressStream(state_, &out, &in);
    input.remove_prefix(in.pos);
    room = room.subspan(out.pos);
    if (ZSTD_isError(code) != 0) return Error{ZSTD_getErrorName(code)};
    return code == 0;
  }

  ZSTD_DStream* state_ = ZSTD_createDStream();
};

class XzUnpacker : public Unpacker {
 public:
  explicit XzUnpacker(StreamPtr packed) : Unpacker(std::move(packed), "xz") {}
  ~XzUnpacker() override { lzma_end(&state_); }

 private:
  Result<bool> Step(std::string_view& input, std::span<char>& room) override {
    constexpr size_t kRoomForDecoder = 1U << 20U;  // liblzma counts itself too
    if (!in_stream_ && lzma_stream_decoder(&state_, kLargestWindow + kRoomForDecoder, 0) != LZMA_OK)
      return Error{"no memory"};
    state_.next_in = reinterpret_cast<const uint8_t*>(input.data());
    state_.avail_in = input.size();
    state_.next_out = reinterpret_cast<uint8_t*>(room.data());
    state_.avail_out = room.size();
    const lzma_ret code = lzma_code(&state_, LZMA_RUN);
    input.remove_prefix(input.size() - state_.avail_in);
    room = room.last(state_.avail_out);
    in_stream_ = code != LZMA_STREAM_END;
    if (code == LZMA_OK || code == LZMA_BUF_ERROR || code == LZMA_STREAM_END) return !in_stream_;
    return Error{code == LZMA_MEMLIMIT_ERROR ? "it needs too much memory" : "it cannot be decoded"};
  }

  lzma_stream state_ = LZMA_STREAM_INIT;
  bool in_stream_ = false;
};

}  // namespace

bool IsPacked(std::string_view start) {
  return start.starts_with(kGzipMagic) || start.starts_with(kZstdMagic) ||
         start.starts_with(kZstdSkippableMagic) || start.starts_with(kXzMagic);
}

Result<StreamPtr> Unpacked(StreamPtr packed) {
  const Result<std::string> start = packed->ReadUpTo(kXzMagic.size());
  if (!start) return start.error();
  StreamPtr whole = StreamOf(*start, std::move(packed));
  if (!IsPacked(*start)) return whole;
  if (start->starts_with(kGzipMagic)) return StreamPtr(std::make_unique<GzipUnpacker>(std::move(whole)));
  if (start->starts_with(kXzMagic)) return StreamPtr(std::make_unique<XzUnpacker>(std::move(whole)));
  return StreamPtr(std::make_unique<ZstdUnpacker>(std::move(whole)));
}

}  // namespace gpuvet
