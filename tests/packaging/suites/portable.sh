# shellcheck shell=bash disable=SC2154 # harness.sh sets the variables
# The wheel and the tarball in dist/, which `./dev wheel` has just built.

old_tools=${CKPT_DOCTOR_PORTABLE_TOOLS:?run this through ./dev wheel}

install_both() {
  "$old_tools/bin/python" -m venv venv
  mkdir .local
  ln -s "$root/dist" dist
  HOME=$PWD PATH=$PWD/venv/bin:/usr/bin:/bin bash -e <(example_in_manual 'pip install dist')
}

the_wheel_and_the_tarball_hold_one_program() {
  install_both
  exits 0 "$old_tools/bin/auditwheel" show dist/*x86_64.whl
  says manylinux_2_12_x86_64
  cmp venv/bin/ckpt-doctor .local/bin/ckpt-doctor
  has_data_files venv/share site-functions
  has_data_files .local/share site-functions
  needs_only venv/bin/ckpt-doctor
  checks_and_repairs "$PWD/venv/bin/ckpt-doctor"
}

the_installed_package_passes_its_tests() {
  install_both
  venv/bin/python -c 'import ckpt_doctor; ckpt_doctor.explain()'
  export CKPT_DOCTOR=$PWD/venv/bin/ckpt-doctor
  venv/bin/python -B -m unittest discover "$root/tests/cases/python" --pattern test_package.py
  venv/bin/python -B -m unittest discover "$root/tests/cases/hub"
}

the_program_runs_with_nothing_but_an_old_glibc() {
  install_both
  mkdir -p system/lib64
  cp -L "$old_tools"/x86_64-conda-linux-gnu/sysroot/lib64/{ld-linux-x86-64.so.2,lib{c,m}.so.6,libdl.so.2,librt.so.1,libpthread.so.0} system/lib64
  cp venv/bin/ckpt-doctor system
  cp -R "$fixtures/pickle/sharded"/{model,want} system
  local enter=(chroot system /ckpt-doctor)
  ((EUID == 0)) || enter=(unshare --map-root-user /usr/sbin/chroot system /ckpt-doctor)
  exits 0 "${enter[@]}" check model --fix --deep
  exits 0 "${enter[@]}" diff model want
  exits 0 "${enter[@]}" undo model
}

trial the_wheel_and_the_tarball_hold_one_program
trial the_installed_package_passes_its_tests
trial the_program_runs_with_nothing_but_an_old_glibc
