// A shared library opened at run time, so that one binary runs where a driver or a compiler is absent.
#pragma once

#include <span>
#include <string>

#include "support/error.h"

namespace convjit {

// A library that has done work is never closed: drivers and compilers start threads and register exit
// handlers.
class SharedLibrary {
 public:
  // The first of `names` that loads. The rejection names each of them, with the loader's reason.
  static Result<SharedLibrary> open(std::span<const std::string> names);

  const std::string& name() const { return name_; }
  // The file that was loaded, with links followed.
  std::string path() const;
  // Unloads a library that turns out to be the wrong one, since others who ask for its name would get it.
  void close() const;
  // Returns null if the library lacks the symbol.
  void* find(const char* symbol) const;
  // A missing symbol is a device error that names it and the library.
  void* require(const char* symbol) const;

  template <class Function>
  void bind(Function*& function, const char* symbol) const {
    function = reinterpret_cast<Function*>(require(symbol));
  }

 private:
  SharedLibrary(std::string name, void* handle) : name_(std::move(name)), handle_(handle) {}

  std::string name_;
  void* handle_;
};

}  // namespace convjit
