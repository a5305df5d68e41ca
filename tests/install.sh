#!/usr/bin/env bash
# `make test-install`: a wheel, an sdist and a git URL each give a working package, on each Python named.
# It tests the last commit, and takes a few minutes, which is why `make test` leaves it out.
# It needs Linux, and the headers of libjpeg-turbo and zlib.
set -euo pipefail
root=$(git rev-parse --show-toplevel)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
git clone --quiet "$root" "$work/clone"
cd "$work"
export PATH=$work/env/bin:$PATH SHARDFEED_CACHE=$work/cache

for python in "$@"; do
  rm -rf env dist wheelhouse
  "$python" -m venv env
  pip install --quiet build auditwheel patchelf
  { python -m build --outdir dist clone && auditwheel repair dist/*.whl; } >build.log 2>&1 || { cat build.log; exit 1; }
  python -m zipfile --list wheelhouse/*.whl | grep 'libs/libjpeg' >/dev/null
  for package in wheelhouse/*.whl dist/*.tar.gz "git+file://$work/clone"; do
    pip install --quiet --no-cache-dir "$package"
    rm -rf data photos pictures
    printf 'age,name\n39,Ada\n50,Bo\n' >people.csv
    shardfeed convert people.csv data --compression gzip >/dev/null
    python "$work/clone/tests/support/installed.py"
    echo "ok: $(python --version), ${package##*/}"
    pip uninstall --quiet --yes shardfeed
  done
done
