# shellcheck shell=bash disable=SC2154 # harness.sh sets the variables
# The aarch64 wheel and tarball in dist/, and the tests built for that machine, under qemu-user.

arm_tools=${CKPT_DOCTOR_PORTABLE_TOOLS:?run this through ./dev wheel}
arm_work=$root/build-portable/aarch64
emulator=(qemu-aarch64 -L "$arm_tools/aarch64-conda-linux-gnu/sysroot")

the_wheel_and_the_tarball_hold_a_program_that_works() {
  "$arm_tools/bin/python" -m pip install --no-index --platform manylinux2014_aarch64 --only-binary :all: --target installed \
    "$root"/dist/*aarch64.whl
  tar -xzf "$root"/dist/*aarch64.tar.gz --strip-components=1
  cmp installed/bin/ckpt-doctor bin/ckpt-doctor
  has_data_files share site-functions
  # Many Arm servers have pages of 64 KiB, which this qemu cannot imitate.
  exits 1 grep -v ' 0x10000$' <(readelf -lW bin/ckpt-doctor | grep LOAD)
  printf '#!/bin/sh\nexec %s "$@"\n' "${emulator[*]} $PWD/bin/ckpt-doctor" >emulated
  chmod +x emulated
  checks_and_repairs "$PWD/emulated"
}

a_repair_gives_the_bytes_of_this_machine() {
  tar -xzf "$root"/dist/*aarch64.tar.gz --strip-components=1
  local cast=(check "$fixtures/pickle/sharded/model" --fix --dtype float16 --output)
  local merge=(merge "$fixtures/healthy/adapter/model" --base "$fixtures/healthy/sharded/model" --output)
  mkdir arm own
  "${emulator[@]}" bin/ckpt-doctor "${cast[@]}" arm/cast
  "$program" "${cast[@]}" own/cast
  "${emulator[@]}" bin/ckpt-doctor "${merge[@]}" arm/merge
  "$program" "${merge[@]}" own/merge
  diff -r arm own
}

# Debian's GoogleTest needs a newer C library, so it is built too.
the_unit_tests_and_the_fixtures_pass() {
  local configure=(cmake -G Ninja --toolchain "$arm_work/toolchain.cmake")
  "${configure[@]}" -S "$arm_work/debian/usr/src/googletest" -B "$arm_work/googletest" -DCMAKE_C_COMPILER="$arm_tools/bin/aarch64-conda-linux-gnu-gcc" \
    -DCMAKE_INSTALL_PREFIX="$arm_work/debian/usr"
  cmake --build "$arm_work/googletest" --target install
  cmake -S "$root" -B "$arm_work/cmake" -DCKPT_DOCTOR_TESTS=ON -DGTest_DIR="$arm_work/debian/usr/lib/cmake/GTest"
  cmake --build "$arm_work/cmake" --target unit_tests rules_tests
  "${emulator[@]}" "$arm_work/cmake/tests/unit_tests" --gtest_brief=1 &
  "${emulator[@]}" "$arm_work/cmake/tests/rules_tests" --gtest_brief=1 --gtest_filter='Every/Fixture.EndsAs*'
  wait $!
}

trial the_wheel_and_the_tarball_hold_a_program_that_works
trial a_repair_gives_the_bytes_of_this_machine
trial the_unit_tests_and_the_fixtures_pass
