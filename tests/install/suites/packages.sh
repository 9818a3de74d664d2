# shellcheck shell=bash disable=SC2154 # harness.sh sets the variables
# cmake --install, and the packages of CPack.

cmake_installs() {
  cmake --install "$root/build" --prefix "$PWD/prefix"
  has_data_files prefix/share site-functions
  checks_and_repairs "$PWD/prefix/bin/ckpt-doctor"
}

pack() { cpack --config "$root/build/CPackConfig.cmake" -G "$1" -B "$PWD/dist"; }

the_tarball_works() {
  pack TGZ
  mkdir prefix
  tar -xzf "dist/ckpt-doctor-$version"-linux-*.tar.gz --strip-components=1 -C prefix
  has_data_files prefix/share site-functions
  needs_only_libc prefix/bin/ckpt-doctor
  checks_and_repairs "$PWD/prefix/bin/ckpt-doctor"
}

# dpkg works in a private root with a copy of the machine's list of packages, so it checks the dependencies
# and leaves the machine alone.
private_dpkg() { PATH=$PATH:/usr/sbin:/sbin dpkg --root="$PWD/system" --log=/dev/null --force-not-root "$@"; }

the_deb_works() {
  pack DEB
  exits 0 dpkg-deb --field dist/*.deb Depends
  [[ $output =~ ^libc6\ \([^,]*\)$ ]]
  mkdir -p system/var/lib/dpkg/{info,updates}
  cp /var/lib/dpkg/status system/var/lib/dpkg/
  echo 1 >system/var/lib/dpkg/info/format
  private_dpkg --install "dist/ckpt-doctor_$version"_*.deb
  has_data_files system/usr/share vendor-completions .gz
  needs_only_libc system/usr/bin/ckpt-doctor
  checks_and_repairs "$PWD/system/usr/bin/ckpt-doctor"
  private_dpkg --purge ckpt-doctor
  test ! -e system/usr/bin/ckpt-doctor
}

trial cmake_installs
trial the_tarball_works
trial the_deb_works
