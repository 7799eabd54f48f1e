#!/usr/bin/env bash
# build-wheel.sh [PYTHON_VERSION [DIR]]: writes a manylinux wheel for that Python (python3's) into DIR (dist).
# Python and the compiler come from conda-forge, with the libraries of glibc 2.17, so the wheel does not depend on this
# machine's glibc. It needs micromamba, and uses ccache if there is one.
set -euo pipefail
repo=$(cd "$(dirname "$0")/.." && pwd)
version=${1:-$("${PYTHON:-python3}" -c 'import sys; print("%d.%d" % sys.version_info[:2])')}
dist=${2:-$repo/dist}
machine=$(uname -m)
platform=linux-${machine/x86_64/64}
tools=$(realpath -m "$repo/.cache/wheel-$version")

if [[ ! -e $tools/.installed ]]; then
    command -v micromamba >/dev/null || { echo "$0 needs micromamba on PATH, to install a compiler." >&2 && exit 1; }
    micromamba create -q -y -p "$tools" -c conda-forge \
        "python=$version" pip patchelf "gxx_impl_$platform=13" "sysroot_$platform=2.17" >/dev/null
    "$tools/bin/python" -m pip install --quiet auditwheel build wheel 'setuptools>=77' 'Cython>=3.1'
    touch "$tools/.installed"
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
quietly() { "$@" >"$work/log" 2>&1 || { cat "$work/log" >&2 && exit 1; }; }
export PATH=$tools/bin:$PATH TMPDIR=$work CCACHE_BASEDIR=$work CCACHE_NOHASHDIR=1
compiler=$machine-conda-linux-gnu-g++
CXX="$(command -v ccache || true) $compiler"
# An old system's libstdc++ is too old for the compiler, so each kernel carries the few parts that it uses.
linker="$compiler -shared -s -static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL -Wl,--gc-sections"
export CXX CC=$CXX LDSHARED=$linker LDCXXSHARED=$linker

# This makes an sdist and builds the wheel from that, so nothing compiled earlier gets in.
quietly python -m build --no-isolation --outdir "$work/built" "$repo"
# The compiler writes its own folder into each kernel, as a place to look for libraries.
quietly python -m wheel unpack --dest "$work/unpacked" "$work"/built/*.whl
find "$work/unpacked" -name '*.so' -exec patchelf --remove-rpath {} +
quietly python -m wheel pack --dest-dir "$work/built" "$work"/unpacked/*
# auditwheel fails if a kernel needs anything that glibc 2.17 lacks.
quietly auditwheel repair --only-plat --plat "manylinux_2_17_$machine" --wheel-dir "$work/repaired" "$work"/built/*.whl
mkdir -p "$dist"
cp "$work"/repaired/*.whl "$dist"
echo "$dist/$(basename "$work"/repaired/*.whl)"
