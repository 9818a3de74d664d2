#!/usr/bin/env bash
# portable.sh TOOLS OUT writes a manylinux wheel, and a tarball with the same program. Run it through `./dev wheel`.
# The compiler and its old C library come from conda-forge, in TOOLS. The other libraries are Debian's static ones.
# shellcheck disable=SC2016 # apt and dpkg expand their own variables
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
tools=$1 out=$2 work=$root/build-portable platform=manylinux_2_12_x86_64
export CXX=$tools/bin/x86_64-conda-linux-gnu-g++
export CXXFLAGS="-isystem $work/include -D__STDC_FORMAT_MACROS"
export LDFLAGS="-static-libstdc++ -static-libgcc" # the shared ones need a newer C library
mkdir -p "$work"/include/openssl "$out"

# Only these of Debian's headers, since those of its C library are too new.
ln -sf /usr/include/{boost,fmt,nlohmann,toml++,yaml-cpp,{libdeflate,pcre2,simdjson,zconf,zlib}.h,x86_64-linux-gnu/curl} "$work/include"
ln -sf /usr/include/{,x86_64-linux-gnu/}openssl/* "$work/include/openssl"

# Debian has no static simdjson, so its source package is compiled.
build_simdjson() (
  mkdir -p "$work"/simdjson/{lists/partial,parts}
  cd "$work/simdjson"
  apt-get indextargets --format 'deb-src $(REPO_URI) $(RELEASE) main' 'Origin: Debian' 'Component: main' | sort -u >sources.list
  apt=(apt-get -qq -o "Dir::Etc::SourceList=$PWD/sources.list" -o "Dir::Etc::SourceParts=$PWD/parts"
    -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD" -o "APT::Sandbox::User=$(id -un)")
  "${apt[@]}" update
  "${apt[@]}" source --download-only "simdjson=$(dpkg-query -W -f '${source:Version}' libsimdjson-dev)"
  tar -xzf simdjson_*.orig.tar.gz --strip-components=1
  "$CXX" -O2 -DNDEBUG -std=c++17 -Iinclude -Isrc -c src/simdjson.cpp
  ar rcs "$work/libsimdjson.a" simdjson.o
)
[[ -f $work/libsimdjson.a ]] || build_simdjson

# Debian's yaml-cpp needs a newer C library. librt holds the clock in the old one.
settings=(CMAKE_PREFIX_PATH=/usr "CURL_INCLUDE_DIR=$work/include"
  "SIMDJSON_LIBRARY=$work/libsimdjson.a" "YAML_LIBRARY=$tools/lib/libyaml-cpp.a"
  CMAKE_LIBRARY_ARCHITECTURE=x86_64-linux-gnu CMAKE_CXX_STANDARD_LIBRARIES=-lrt "CMAKE_IGNORE_PREFIX_PATH=$tools")
rm -rf "$work/wheel" "$work/tarball"
"$tools/bin/python" -m pip wheel "$root" --no-build-isolation --no-deps --wheel-dir "$work/wheel" \
  "-Cbuild-dir=$work/cmake" -Csearch.site-packages=false "${settings[@]/#/-Ccmake.define.}"
# The compiler records its own folder as a place to look for libraries.
"$tools/bin/python" -m wheel unpack --dest "$work/wheel" "$work"/wheel/*.whl
rm "$work"/wheel/*.whl
unpacked=$(echo "$work"/wheel/ckpt_doctor_bin-*)
"$tools/bin/patchelf" --remove-rpath "$unpacked"/*.data/scripts/ckpt-doctor
"$tools/bin/python" -m wheel pack --dest-dir "$work/wheel" "$unpacked"
PATH=$tools/bin:$PATH auditwheel repair --only-plat --plat "$platform" --wheel-dir "$out" "$work"/wheel/*.whl

name=ckpt-doctor-${unpacked##*-}-linux-x86_64
mkdir -p "$work/tarball/$name"
cp -R "$unpacked"/*.data/scripts "$work/tarball/$name/bin"
cp -R "$unpacked"/*.data/data/share "$work/tarball/$name/share"
tar -czf "$out/$name.tar.gz" --owner=0 --group=0 -C "$work/tarball" "$name"
