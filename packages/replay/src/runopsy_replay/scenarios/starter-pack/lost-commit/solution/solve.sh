git merge -q --no-edit "$(git fsck --no-reflogs | awk '$2 == "commit" { print $3 }')"
