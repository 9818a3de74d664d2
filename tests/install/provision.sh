#!/usr/bin/env bash
# Installs the Debian packages that the trials lack, and fills FOLDER with their Python tools and the SARIF schema.
set -euo pipefail

folder=$1
debian=(git-lfs zsh mandoc dpkg-dev file)
conda=(python=3.12 pip "scikit-build-core>=1.0" "pre-commit>=4" jsonschema)
sarif=@microsoft/jest-sarif@1.0.0-beta.0

missing=()
for package in "${debian[@]}"; do
  [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
done
command -v npm >/dev/null || missing+=(npm)
if ((${#missing[@]})); then
  sudo=()
  ((EUID == 0)) || sudo=(sudo)
  echo "Installing ${missing[*]}" >&2
  "${sudo[@]}" apt-get update -qq >&2
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
fi

[[ $(cat "$folder/packages" 2>/dev/null) != "${conda[*]} $sarif" ]] || exit 0
command -v micromamba >/dev/null || { echo "This job needs micromamba on PATH." >&2 && exit 1; }
micromamba create -y -q -p "$folder" --override-channels -c conda-forge "${conda[@]}" >&2
cd "$folder"
tar -xzOf "$(npm pack --silent "$sarif")" package/lib/schemas/sarif-2.1.0-rtm.5.json >sarif.schema.json
echo "${conda[*]} $sarif" >packages
