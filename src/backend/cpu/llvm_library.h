// The part of LLVM's C interface that convjit calls, declared here so that building needs no LLVM.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

namespace convjit::cpu {

struct Llvm {
  // Every LLVM...Ref is an opaque pointer, and every enumeration and LLVMBool an int.
  using Ref = void*;

  std::string version;  // "19.1.7"

  void (*dispose_message)(char*);
  char* (*get_error_message)(Ref error);
  void (*dispose_error_message)(char*);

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

  // These return an error, or null.
  Ref (*jit_create)(Ref* jit, Ref builder);
  Ref (*jit_dispose)(Ref jit);
  Ref (*jit_add_object)(Ref jit, Ref library, Ref consumed_buffer);
  Ref (*jit_lookup)(Ref jit, uint64_t* address, const char* name);

  Ref (*jit_main_library)(Ref jit);
  Ref (*jit_session)(Ref jit);
  void (*session_set_reporter)(Ref session, void (*reporter)(void* user, Ref consumed_error), void* user);

  // Before version 18, JITLink looks for LLVM's own functions among the process's global symbols, where a
  // library loaded at run time has none. Those versions link with RuntimeDyld, which maps each section on its
  // own, at any distance from the others.
  struct RuntimeDyld {
    Ref (*builder_create)();
    void (*builder_set_linker)(Ref builder, Ref (*create)(void* user, Ref session, const char* triple),
                               void* user);
    Ref (*linker_create)(Ref session);
  };
  std::optional<RuntimeDyld> runtime_dyld;
};

// Loads LLVM on the first call: the library that CONVJIT_LLVM names, or else one of version 16 or newer.
// Failure is a device error.
const Llvm& llvm();

// Whether the process is exiting, and LLVM's own globals may be gone.
bool llvm_is_gone();

}  // namespace convjit::cpu
