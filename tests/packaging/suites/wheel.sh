# shellcheck shell=bash disable=SC2154 # harness.sh sets the variables
# The wheel, built by pip.

# installs_with_pip FOLDER REQUIREMENT runs pip in that folder.
installs_with_pip() {
  local venv=$PWD/venv
  "$tools/bin/python" -m venv --system-site-packages --without-pip "$venv"
  env -C "$1" "$venv/bin/python" -m pip install --no-build-isolation "$2"
  grep -x "Tag: py3-none-linux_.*" "$venv"/lib/*/site-packages/"ckpt_doctor_bin-$version.dist-info/WHEEL"
  has_data_files "$venv/share" site-functions
  # Whatever is no part of glibc comes from the environment itself.
  exits 0 ldd "$venv/bin/ckpt-doctor"
  exits 1 grep -Ev "linux-vdso|ld-linux|lib(c|m|dl|rt|pthread)\.so|=> $venv/" <<<"$output"
  checks_and_repairs "$venv/bin/ckpt-doctor"
  exits 0 "$venv/bin/python" -c 'import ckpt_doctor; ckpt_doctor.check("model").raise_for_errors()'
  exits 0 "$venv/bin/python" -m ckpt_doctor model
  ls "$venv"/lib/*/site-packages/ckpt_doctor/py.typed
  "$venv/bin/python" -m pip uninstall --yes ckpt-doctor-bin
  test ! -e "$venv/bin/ckpt-doctor"
}

pip_installs_a_folder() {
  git clone -q "$scratch/source" source
  installs_with_pip source .
}

pip_installs_a_git_url() { installs_with_pip . "git+file://$scratch/source"; }

trial pip_installs_a_folder
trial pip_installs_a_git_url
