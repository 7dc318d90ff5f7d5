#!/usr/bin/env bash
# Installs those of the named Debian or Ubuntu packages that are missing. A name may be NAME=VERSION.
set -euo pipefail

if ! command -v apt-get >/dev/null; then
  echo "dspark: this script needs Debian or Ubuntu; docs/reference/building.md says how to build elsewhere" >&2
  exit 1
fi

missing=()
for package in "$@"; do
  status=$(dpkg-query --show --showformat='${db:Status-Status}' "${package%%=*}" 2>/dev/null || true)
  [[ $status == installed* ]] || missing+=("$package")
done
((${#missing[@]} > 0)) || exit 0

as_root=()
if ((EUID != 0)); then
  if ! command -v sudo >/dev/null; then
    echo "dspark: installing ${missing[*]} needs root or sudo; docs/reference/building.md says how to build without" >&2
    exit 1
  fi
  as_root=(sudo)
fi

echo "dspark: installing ${missing[*]}" >&2
apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get --quiet --yes -o DPkg::Lock::Timeout=300)
# One stale third-party source fails the update, but need not stop the install.
"${apt[@]}" update || true
"${apt[@]}" install --no-install-recommends "${missing[@]}"
