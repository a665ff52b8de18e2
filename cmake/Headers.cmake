# The libraries that are used as headers alone, so that nothing of theirs is needed at run time.
add_library(convjit_headers INTERFACE)

set(missing_packages)
macro(convjit_find_header variable header package)
  find_path(${variable} ${header} HINTS ${CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES})
  if(${variable})
    target_include_directories(convjit_headers SYSTEM INTERFACE ${${variable}})
  else()
    list(APPEND missing_packages "${header} (${package})")
  endif()
endmacro()

convjit_find_header(CONVJIT_FMT_INCLUDE fmt/core.h libfmt-dev)
convjit_find_header(CONVJIT_XXHASH_INCLUDE xxhash.h libxxhash-dev)
convjit_find_header(CONVJIT_CLI11_INCLUDE CLI/App.hpp libcli11-dev)
convjit_find_header(CONVJIT_CEREAL_INCLUDE cereal/cereal.hpp libcereal-dev)
convjit_find_header(CONVJIT_JSON_INCLUDE nlohmann/json.hpp nlohmann-json3-dev)

if(missing_packages)
  list(JOIN missing_packages "\n  " missing_lines)
  message(FATAL_ERROR "These headers are missing:\n  ${missing_lines}\n"
                      "Install the Debian packages in brackets, or name a prefix that has them in CMAKE_PREFIX_PATH.")
endif()
