# What lets a wheel run on a CPU with nothing else installed: OpenMP's library, and the part of LLVM in use.
#
# A distribution's libLLVM has every architecture and needs Z3, ICU and more. Linked from the static
# libraries, the functions that the CPU back end calls need none of that, and are all that is exported, so
# they cannot clash with the LLVM inside Triton or JAX.
set(CONVJIT_BUNDLE AUTO CACHE STRING "Carry LLVM and OpenMP in the Python package: ON, OFF or AUTO")
if(NOT CONVJIT_BUNDLE)
  return()
endif()

find_program(CONVJIT_LLVM_CONFIG NAMES llvm-config-19 llvm-config-20 llvm-config-18 llvm-config-17 llvm-config-16)
set(parts native irreader analysis)
if(CONVJIT_LLVM_CONFIG)
  execute_process(COMMAND ${CONVJIT_LLVM_CONFIG} --link-static --libfiles ${parts} OUTPUT_VARIABLE archives
                  RESULT_VARIABLE failed ERROR_QUIET)
endif()
find_library(CONVJIT_ZLIB libz.so)
find_library(CONVJIT_ZSTD libzstd.a)
if(NOT CONVJIT_LLVM_CONFIG OR failed OR NOT CONVJIT_ZLIB OR NOT CONVJIT_ZSTD)
  set(missing "LLVM's static libraries were not found (Debian and Ubuntu: llvm-19-dev libzstd-dev zlib1g-dev)")
  if(NOT CONVJIT_BUNDLE STREQUAL "AUTO")
    message(FATAL_ERROR "CONVJIT_BUNDLE is on, but ${missing}")
  endif()
  message(WARNING "${missing}, so the Python package will load the system's libLLVM")
  return()
endif()
separate_arguments(archives UNIX_COMMAND "${archives}")

set(loader ${PROJECT_SOURCE_DIR}/src/backend/cpu/llvm_library.cpp)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${loader})
file(READ ${loader} text)
string(REGEX MATCHALL "\"LLVM[A-Za-z]+\"" functions "${text}")
string(REPLACE "\"" "" functions "${functions}")
foreach(architecture X86 AArch64)
  foreach(part TargetInfo Target TargetMC AsmPrinter)
    list(APPEND functions LLVMInitialize${architecture}${part})
  endforeach()
endforeach()
file(CONFIGURE OUTPUT llvm_exports.map CONTENT "{ global: ${functions}; local: *; };\n")
file(CONFIGURE OUTPUT llvm_empty.cpp CONTENT "")
list(TRANSFORM functions PREPEND LINKER:--undefined=)

add_library(convjit_llvm MODULE ${CMAKE_CURRENT_BINARY_DIR}/llvm_empty.cpp)
target_link_libraries(convjit_llvm PRIVATE ${archives} ${CONVJIT_ZLIB} ${CONVJIT_ZSTD} Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(convjit_llvm PRIVATE ${functions} -s LINKER:--gc-sections,--as-needed
                    LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/llvm_exports.map)
add_dependencies(convjit_python convjit_llvm)
install(TARGETS convjit_llvm DESTINATION convjit/lib ${in_package})

# Under its usual name, so that PyTorch and convjit share one set of threads whichever loads first.
if(OpenMP_gomp_LIBRARY)
  file(REAL_PATH ${OpenMP_gomp_LIBRARY} gomp)
  install(FILES ${gomp} DESTINATION convjit/lib RENAME libgomp.so.1 ${in_package})
endif()
