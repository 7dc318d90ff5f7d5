#include "launch/watchdog/ending.h"

#include <new>

#include "base/error.h"

namespace dspark {

Ending ending_of(const std::exception_ptr& error) {
  try {
    if (error) std::rethrow_exception(error);
  } catch (const InputError& refusal) {
    return {kExitBadInput, refusal.what()};
  } catch (const std::bad_alloc&) {
    return {kExitFailed, "out of host memory; lower runtime.cache_tokens or runtime.max_batch, or use more hosts"};
  } catch (const std::exception& failure) {
    return {kExitFailed, failure.what()};
  } catch (...) {
    return {kExitFailed, "an exception of an unknown type"};
  }
  return {kExitFailed, "std::terminate was called"};
}

}  // namespace dspark
