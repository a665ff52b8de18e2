// The part of LLVM's C interface that convjit calls, declared here so that building needs no LLVM.
#pragma once

#include <cstddef>
#include <string>

namespace convjit::cpu {

struct Llvm {
  // Every LLVM...Ref is an opaque pointer, and every enumeration and LLVMBool an int.
  using Ref = void*;

  std::string version;  // "19.1.7"

  void (*dispose_message)(char*);

  Ref (*context_create)();
  void (*context_dispose)(Ref);
  void (*context_set_handler)(Ref, void (*handler)(Ref diagnostic, void* user), void* user);
  int (*diagnostic_severity)(Ref);
  char* (*diagnostic_message)(Ref);
  Ref (*buffer_copy)(const char* data, size_t size, const char* name);
  const char* (*buffer_start)(Ref);
  size_t (*buffer_size)(Ref);
  void (*buffer_dispose)(Ref);

  int (*parse)(Ref context, Ref consumed_buffer, Ref* module, char** message);
  int (*verify)(Ref module, int action, char** message);
  void (*module_dispose)(Ref);
  const char* (*module_triple)(Ref);

  int (*find_target)(const char* triple, Ref* target, char** message);
  Ref (*machine_create)(Ref target, const char* triple, const char* processor, const char* features,
                        int level, int relocation, int code_model);
  void (*machine_dispose)(Ref);
  Ref (*layout_create)(Ref machine);
  void (*layout_dispose)(Ref);
  void (*module_set_layout)(Ref module, Ref layout);
  int (*emit)(Ref machine, Ref module, int file_type, char** message, Ref* buffer);
};

// Loads LLVM on the first call: the library that CONVJIT_LLVM names, or else one of version 16 or newer.
// Failure is a device error.
const Llvm& llvm();

}  // namespace convjit::cpu
