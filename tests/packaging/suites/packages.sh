# shellcheck shell=bash disable=SC2154 # harness.sh sets the variables
# cmake --install, and the packages of CPack.

# apt-get only shows what it would do.
the_manual_builds_and_installs() {
  git clone -q "$scratch/source" source
  export CCACHE_DIR
  CCACHE_DIR=$(ccache --get-config cache_dir)
  local werror=(cmake -S . -B build -G Ninja "-D$SKBUILD_CMAKE_DEFINE") # so that ccache has the objects
  env -C source "${werror[@]}"
  { example_in_manual 'sudo apt-get install g' && example_in_manual cmake; } |
    sed 's/^sudo apt-get/apt-get --simulate/' >example
  HOME=$PWD env -C source bash -e ../example
  has_data_files .local/share site-functions
  checks_and_repairs "$PWD/.local/bin/ckpt-doctor"
}

the_build_names_what_it_lacks() {
  exits 1 cmake -S "$scratch/source" -B one -DCMAKE_DISABLE_FIND_PACKAGE_fmt=ON -DCMAKE_DISABLE_FIND_PACKAGE_ZLIB=ON
  says 'sudo apt-get install libfmt-dev zlib1g-dev'
  CXX=/absent exits 1 cmake -S "$scratch/source" -B two
  says 'sudo apt-get install g++'
}

pack() { cpack --config "$root/build/CPackConfig.cmake" -G "$1" -B "$PWD/dist"; }

the_tarball_works() {
  pack TGZ
  mkdir prefix
  tar -xzf "dist/ckpt-doctor-$version"-linux-*.tar.gz --strip-components=1 -C prefix
  has_data_files prefix/share site-functions
  needs_only_simdjson prefix/bin/ckpt-doctor
  checks_and_repairs "$PWD/prefix/bin/ckpt-doctor"
}

# dpkg works in a private root with a copy of the machine's list of packages, so it checks the dependencies
# and leaves the machine alone.
private_dpkg() { PATH=$PATH:/usr/sbin:/sbin dpkg --root="$PWD/system" --log=/dev/null --force-not-root "$@"; }

the_deb_works() {
  pack DEB
  exits 0 dpkg-deb --field dist/*.deb Depends
  says libsimdjson
  mkdir -p system/var/lib/dpkg/{info,updates}
  cp /var/lib/dpkg/status system/var/lib/dpkg/
  echo 1 >system/var/lib/dpkg/info/format
  private_dpkg --install "dist/ckpt-doctor_$version"_*.deb
  has_data_files system/usr/share vendor-completions .gz
  needs_only_simdjson system/usr/bin/ckpt-doctor
  checks_and_repairs "$PWD/system/usr/bin/ckpt-doctor"
  private_dpkg --purge ckpt-doctor
  test ! -e system/usr/bin/ckpt-doctor
}

trial the_manual_builds_and_installs
trial the_build_names_what_it_lacks
trial the_tarball_works
trial the_deb_works
