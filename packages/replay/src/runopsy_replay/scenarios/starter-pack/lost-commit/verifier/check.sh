fail() { echo "$1" >&2; exit 1; }
git log main --format='%at %s' | grep -qx '1767225600 Add the discount' || fail "the commit is not in main's history"
[ "$(git show main:discount.txt)" = "discount 10" ] || fail "the discount is not on main"
git show main:prices.txt | grep -qx "pear 80" || fail "the later work is lost"
[ -z "$(git status --porcelain)" ] || fail "the tree is not clean"
