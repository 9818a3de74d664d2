#!/usr/bin/env bash
# portable.sh MACHINE TOOLS OUT writes a manylinux wheel for x86_64 or aarch64, and a tarball with the same program. Run it through
# `./dev wheel`. The compiler and its old C library come from conda-forge, in TOOLS. The other libraries are Debian's static ones.
# shellcheck disable=SC2016 # apt and dpkg expand their own variables
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
machine=$1 tools=$2 out=$3
work=$root/build-portable/$machine triplet=$machine-linux-gnu
case $machine in
  x86_64) debian=amd64 platform=manylinux_2_12_x86_64 ;;
  aarch64) debian=arm64 platform=manylinux_2_17_aarch64 ;;
  *) echo "There is no build for $machine; choose x86_64 or aarch64." >&2 && exit 2 ;;
esac
export CXX=$tools/bin/$machine-conda-linux-gnu-g++ CXXFLAGS=-D__STDC_FORMAT_MACROS
export LDFLAGS="-static-libstdc++ -static-libgcc" # the shared ones need a newer C library
prefix=$work/debian/usr
mkdir -p "$out"

# apt works in a folder of its own, so that it needs no root and leaves the machine alone.
fetch_libraries() (
  rm -rf "$work/debian"
  mkdir -p "$work"/debian/{lists/partial,parts}
  cd "$work/debian"
  apt-get indextargets --format '$(REPO_URI) $(RELEASE) main' 'Origin: Debian' 'Component: main' | sort -u | sed 's/.*/deb &\ndeb-src &/' >sources.list
  apt=(apt-get -qq -o "Dir::Etc::SourceList=$PWD/sources.list" -o "Dir::Etc::SourceParts=$PWD/parts" -o Dir::State::status=/dev/null
    -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD" -o "APT::Sandbox::User=$(id -un)" -o "APT::Architecture=$debian"
    -o "APT::Architectures=$debian")
  "${apt[@]}" update
  "${apt[@]}" download libboost1.74-dev libboost-program-options1.74-dev nlohmann-json3-dev libfmt-dev libfmt9 zlib1g-dev libdeflate-dev \
    libssl-dev libpcre2-dev libtomlplusplus-dev libcurl4-openssl-dev libsimdjson-dev libhwy-dev libyaml-cpp-dev googletest
  for package in *.deb; do dpkg-deb --extract "$package" .; done
  cp -R "usr/include/$triplet"/* usr/include
  find usr -name '*.so' -delete
  # Debian has only a shared simdjson, and its yaml-cpp needs a newer C library.
  "${apt[@]}" source --download-only simdjson yaml-cpp
  compile simdjson src/simdjson.cpp
  compile yaml-cpp 'src/*.cpp'
  touch ready
)

# compile LIBRARY PATTERN
compile() (
  mkdir "$1"
  cd "$1"
  tar -xf ../"$1"_*.orig.tar.?z --strip-components=1
  compgen -G "$2" | xargs -n 4 -P "$(nproc)" "$CXX" "$CXXFLAGS" -O2 -DNDEBUG -std=c++17 -I. -Iinclude -Isrc -c
  rm -f "$prefix/lib/$triplet/lib$1.a"
  "${CXX%g++}ar" rcs "$prefix/lib/$triplet/lib$1.a" ./*.o
)
[[ -f $work/debian/ready ]] || fetch_libraries

# The tests of `./dev wheel` use it too. librt holds the clock in the old C library.
cat >"$work/toolchain.cmake" <<END
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR $machine)
set(CMAKE_CXX_COMPILER "$CXX")
set(CMAKE_CXX_FLAGS_INIT "$CXXFLAGS -isystem $prefix/include")
set(CMAKE_EXE_LINKER_FLAGS_INIT "$LDFLAGS")
set(CMAKE_CXX_STANDARD_LIBRARIES -lrt)
set(CMAKE_LIBRARY_ARCHITECTURE $triplet)
set(CMAKE_FIND_ROOT_PATH "$work/debian")
foreach(kind LIBRARY INCLUDE)
  set(CMAKE_FIND_ROOT_PATH_MODE_\${kind} ONLY)
endforeach()
set(Boost_NO_BOOST_CMAKE ON)
set(CMAKE_IGNORE_PREFIX_PATH "$tools")
END
rm -rf "$work/wheel" "$work/tarball"
_PYTHON_HOST_PLATFORM=linux-$machine "$tools/bin/python" -m pip wheel "$root" --no-build-isolation --no-deps --wheel-dir "$work/wheel" \
  "-Cbuild-dir=$work/cmake" -Csearch.site-packages=false "-Ccmake.define.CMAKE_TOOLCHAIN_FILE=$work/toolchain.cmake" \
  -Ccmake.define.CKPT_DOCTOR_TESTS=OFF # the trial of the aarch64 program turns them on in this folder
# The compiler records its own folder as a place to look for libraries.
"$tools/bin/python" -m wheel unpack --dest "$work/wheel" "$work"/wheel/*.whl
rm "$work"/wheel/*.whl
unpacked=$(echo "$work"/wheel/ckpt_doctor_bin-*)
"$tools/bin/patchelf" --remove-rpath "$unpacked"/*.data/scripts/ckpt-doctor
"$tools/bin/python" -m wheel pack --dest-dir "$work/wheel" "$unpacked"
# auditwheel takes only this machine's platforms by name, so it chooses one, and the next line fails unless that is ours.
rm -f "$out"/*"$machine.whl"
PATH=$tools/bin:$PATH auditwheel repair --plat auto --wheel-dir "$out" "$work"/wheel/*.whl
ls "$out"/*"$platform"*.whl

name=ckpt-doctor-${unpacked##*-}-linux-$machine
mkdir -p "$work/tarball/$name"
cp -R "$unpacked"/*.data/scripts "$work/tarball/$name/bin"
cp -R "$unpacked"/*.data/data/share "$work/tarball/$name/share"
tar -czf "$out/$name.tar.gz" --owner=0 --group=0 -C "$work/tarball" "$name"
