# Usage: cmake -DROOT=FOLDER -DOUT=FILE -P BuildId.cmake
# Writes build_id(), a digest of all that decides which kernels are generated and how they are stored.
file(GLOB_RECURSE sources RELATIVE ${ROOT} ${ROOT}/src/*.cpp ${ROOT}/src/*.h ${ROOT}/include/*.hpp ${ROOT}/data/*)
foreach(source ${sources})
  file(SHA256 ${ROOT}/${source} one)
  string(APPEND all "${source} ${one}\n")
endforeach()
string(SHA256 id "${all}")
file(WRITE ${OUT} "#include \"compile/encoding.h\"\n\nstd::string_view convjit::build_id() { return \"${id}\"; }\n")
