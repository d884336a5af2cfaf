#!/usr/bin/env bash
# Tells Bazel the commit, for `weft --version`.
commit=$(git describe --always --dirty --abbrev=7 --exclude='*' 2>/dev/null) || commit=unknown
echo "STABLE_WEFT_COMMIT $commit"
