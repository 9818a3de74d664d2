#!/bin/sh
# A compiler launcher for builds in SOURCE/build. With paths made relative to SOURCE, a copy of the sources in any
# folder reuses the objects of ./dev build.
CCACHE_BASEDIR=$(dirname "$(pwd -P)") CCACHE_NOHASHDIR=1 exec ccache "$@"
