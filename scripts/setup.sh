# What the other scripts share. Source it from the repository's root.

say() { printf '\n== %s\n' "$*"; }

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

is_installed() {
  [ "$(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null)" = installed ]
}

# Installs the Debian packages that are missing. Of "a|b", any one will do, and the first that exists is taken.
need() {
  local missing=() chosen=() wish option
  if ! command -v apt-get >/dev/null; then
    echo "This is not Debian or Ubuntu, so nothing is installed. These packages, or their like, are needed: $*"
    return
  fi
  for wish in "$@"; do
    for option in ${wish//|/ }; do
      if is_installed "$option"; then continue 2; fi
    done
    missing+=("$wish")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  say "Installing ${missing[*]%%|*}"
  if [ "$(id -u)" != 0 ] && ! command -v sudo >/dev/null; then
    echo "That needs root or sudo. Have them installed, and run this again." >&2
    return 1
  fi
  as_root apt-get update -qq
  for wish in "${missing[@]}"; do
    for option in ${wish//|/ }; do
      if apt-cache show "$option" 2>/dev/null | grep '^Version' >/dev/null; then break; fi
    done
    chosen+=("$option")
  done
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${chosen[@]}" >/dev/null
}

need_build_tools() {
  need g++ cmake ninja-build ccache libfmt-dev libxxhash-dev libcli11-dev libcereal-dev nlohmann-json3-dev \
    'libllvm19|libllvm20|libllvm18|libllvm17|libllvm16' "$@"
}

# The provider is built only where ONNX Runtime's headers are found. Debian has none, so they come from conda-forge.
need_onnxruntime_headers() {
  [ -z "${ONNXRUNTIME_ROOT:-}" ] || return 0
  export ONNXRUNTIME_ROOT=$PWD/build/onnxruntime-headers
  [ ! -d "$ONNXRUNTIME_ROOT/include" ] || return 0
  if ! command -v micromamba >/dev/null; then
    echo "Without micromamba or ONNXRUNTIME_ROOT, the provider for ONNX Runtime is left out."
    return
  fi
  say "Installing ONNX Runtime's headers"
  micromamba create --yes --quiet --override-channels -c conda-forge --no-deps -p "$ONNXRUNTIME_ROOT" \
    'onnxruntime-cpp=1.24.2=*cpu'
}

need_wheel_tools() {
  need_onnxruntime_headers
  need_build_tools python3 python3-dev python3-venv libzstd-dev zlib1g-dev \
    'llvm-19-dev|llvm-20-dev|llvm-18-dev|llvm-17-dev|llvm-16-dev' "$@"
}

need_test_tools() {
  need_wheel_tools libgtest-dev libgmock-dev librapidcheck-dev pkg-config "$@"
  if ! cmp -s tests/requirements.txt build/venv/requirements.txt; then
    say "Installing Python's test tools, PyTorch among them, into build/venv"
    python3 -m venv build/venv
    build/venv/bin/python -m pip install --quiet --disable-pip-version-check --no-compile -r tests/requirements.txt
    cp tests/requirements.txt build/venv/
  fi
}

with_python=(-DCONVJIT_PYTHON=ON "-DPython_EXECUTABLE=$PWD/build/venv/bin/python")

configure() {
  local first_time=()
  [ -f build/CMakeCache.txt ] || first_time=(-G Ninja -DCONVJIT_PRECOMPILE=ON)
  cmake -S . -B build "${first_time[@]}" --log-level=WARNING "$@" >/dev/null
}

build() { cmake --build build --parallel "$(nproc)" "$@"; }

# Installs Clang with its sanitizers, and names it in $clang.
need_sanitizers() {
  need_build_tools 'clang-19|clang-18' "$@"
  clang=$(command -v clang++-19 || command -v clang++-18 || command -v clang++)
  case $clang in *-1[89]) need "libclang-rt-${clang##*-}-dev" "llvm-${clang##*-}" ;; esac
}

# configure_sanitized FOLDER SANITIZERS
configure_sanitized() {
  need_sanitizers libgtest-dev libgmock-dev librapidcheck-dev
  cmake -S . -B "$1" -G Ninja --log-level=WARNING -DCMAKE_CXX_COMPILER="$clang" -DCMAKE_BUILD_TYPE=Sanitized \
    -DCONVJIT_SANITIZERS="$2" -DCONVJIT_TESTS=ON -DCONVJIT_PRECOMPILE=ON >/dev/null
}

# Makes $scratch, which is removed at the end, and keeps compiled kernels there.
use_scratch_caches() {
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  export CONVJIT_CACHE_DIR=$scratch/cache POCL_CACHE_DIR=$scratch/pocl
}

run_ctest() {
  ctest --parallel "$(nproc)" --timeout 600 --output-on-failure --no-tests=error --progress --test-dir "$@"
}
