// Holds a backend's shared library while it is loaded.
#pragma once
#include <backend.h>
#include <dlfcn.h>

#include <string>

namespace gradchain {

class Library {
 public:
  explicit Library(const std::string &path) : handle_(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) {
    if (void *entry = handle_ ? dlsym(handle_, "gradchain_backend") : nullptr)
      backend = reinterpret_cast<decltype(&gradchain_backend)>(entry)();
    else
      error = dlerror();
  }
  Library(const Library &) = delete;
  ~Library() {
    if (handle_) dlclose(handle_);
  }

  const gradchain_backend_t *backend = nullptr;
  std::string error;

 private:
  void *handle_;
};

}  // namespace gradchain
