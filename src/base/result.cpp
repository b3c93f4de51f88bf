#include "base/result.h"

#include <cerrno>
#include <system_error>

#include "base/format.h"

namespace gpuvet {

Error SystemError(std::string_view action, std::string_view subject) {
  const int code = errno;
  return {Format("{}{}{}: {}", action, subject.empty() ? "" : " ", subject,
                 std::generic_category().message(code)),
          code};
}

}  // namespace gpuvet
