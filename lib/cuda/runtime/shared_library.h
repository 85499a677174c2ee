// A library that is opened at run time and stays open.
#pragma once

#include <dlfcn.h>

#include <initializer_list>

#include "lib/core/error.h"

namespace qk::cuda {

class SharedLibrary {
 public:
  // Becomes a pointer to a function of any type.
  struct Symbol {
    void *address;

    template <typename Function>
    operator Function *() const {  // NOLINT(google-explicit-constructor)
      return reinterpret_cast<Function *>(address);
    }
  };

  // Opens the first of `names` that is there. Failures have this status, and begin with `need`.
  SharedLibrary(qk_status status, const char *need, std::initializer_list<const char *> names)
      : status_(status), need_(need) {
    for (const char *name : names) {
      handle_ = handle_ != nullptr ? handle_ : dlopen(name, RTLD_NOW | RTLD_LOCAL);
    }
    if (handle_ == nullptr) {
      fail(status, need, ", but ", *names.begin(),
           " cannot be opened; install it, or name its folder in LD_LIBRARY_PATH");
    }
  }

  [[nodiscard]] Symbol find(const char *name) const {
    void *address = dlsym(handle_, name);
    if (address == nullptr) {
      fail(status_, need_, ", but the installed one has no ", name, "; update it");
    }
    return {address};
  }

 private:
  qk_status status_;
  const char *need_;
  void *handle_ = nullptr;
};

}  // namespace qk::cuda
