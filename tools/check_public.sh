#!/usr/bin/env bash
# Holds what other projects can see to docs/libraries.md, which states its contracts.
set -euo pipefail
cd "$(dirname "$0")/.."
export LC_ALL=C

page=docs/libraries.md
status=0
query() { ./bazelw query --noshow_progress --noimplicit_deps --ui_event_filters=-info "$1" | sort -u; }
# Reports the lines of $2, if there are any, under the heading $1.
forbid() {
  if [[ -n $2 ]]; then printf '%s:\n%s\n' "$1" "$2" && status=1; fi
}

# Any target of another repository can stand for an outsider.
public='visible(@bazel_tools//tools/cpp:malloc, kind("cc_library|alias", //... - //third_party/...))'
targets=$(query "$public" | sed -E 's|(/([^/:]+)):\2$|\1|' | sort)
headers=$(query "let p = $public in labels(hdrs, \$p) + labels(textual_hdrs, \$p)" |
  sed 's|^//||; s|:|/|' | sort)

# A target is listed at the start of a table's row, and a header by a link.
listed_targets=$(grep -oP '^\| .\K//[\w/:]+' $page | sort -u)
listed_headers=$(grep -oP '\]\(\.\./\K[^)]+\.h(?=\))' $page | sort -u)
forbid "public, but not in $page" "$(comm -23 <(echo "$targets") <(echo "$listed_targets")
  comm -23 <(echo "$headers") <(echo "$listed_headers"))"
forbid "in $page, but not public" "$(comm -13 <(echo "$targets") <(echo "$listed_targets")
  comm -13 <(echo "$headers") <(echo "$listed_headers"))"

# If this holds for each, none brings in glog however indirectly.
forbid "a public header may include only other such, the standard library, and Abseil less its logging" \
  "$(xargs grep -nE '^\s*#\s*include' <<<"$headers" |
    grep -vP '#include (<[a-z_]+>|"absl/(?!log/).*")' | grep -vFf <(xargs printf '"%s"\n' <<<"$headers"))"

for package in autograd sharding pipeline itergraph runtime; do
  found=$(query "filter('^//(?!$package|autograd|third_party|tools)', kind(rule, deps(//$package/...)))")
  forbid "$package may depend on autograd alone, and not on" "$found"
done
exit $status
