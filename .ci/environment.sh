# shellcheck shell=bash
# Source this to enter the repository and find what .ci/install has installed.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || return
export TOOLS=${BLOOMGATE_TOOLS:-$PWD/target/tools}
export INTEROP_PYTHON=$TOOLS/python/bin/python
export NODE_PATH=$TOOLS/node/node_modules
export INTEROP_CLASSPATH="$TOOLS/java/classes:$TOOLS/java/lib/*"
export PATH=$TOOLS/bin:$TOOLS/redis/bin:$TOOLS/python/bin:$NODE_PATH/.bin:$PATH:$TOOLS/go/bin

# Debian keeps initdb off PATH, in a directory for each major version.
if [[ -z ${POSTGRES_BIN:-} && -n $(compgen -G '/usr/lib/postgresql/*/bin/initdb') ]]; then
  POSTGRES_BIN=$(printf '%s\n' /usr/lib/postgresql/*/bin/initdb | sort -V | tail -n 1)
  export POSTGRES_BIN=${POSTGRES_BIN%/initdb}
fi
