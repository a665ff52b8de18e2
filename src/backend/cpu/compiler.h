// LLVM IR to an object file. Any number of threads may compile at once.
#pragma once

#include <cstdint>
#include <string>

namespace convjit::cpu {

enum class Output : uint8_t { Assembly, Object };  // in the order of LLVMCodeGenFileType

// Part of the cache's key. It leaves out LLVM's version, which changes no result, so that cached kernels need
// no LLVM.
std::string compiler_name();

// Compiles for the architecture that the text names, which need not be the host's.
std::string compile_llvm(const std::string& source, Output output = Output::Object);

}  // namespace convjit::cpu
